//! What an executable needs of the system that runs it, read from its ELF headers.
//!
//! Only segments are read, as the loader does: tools that rewrite an RPATH, as conda's do, can
//! leave the section table unsound.

use std::{collections::BTreeSet, path::Path};

use elf::{
    ElfBytes,
    abi::{DT_NEEDED, DT_STRTAB, DT_VERNEED, DT_VERNEEDNUM, PT_DYNAMIC, PT_INTERP, PT_LOAD},
    dynamic::DynamicTable,
    endian::LittleEndian,
    gnu_symver::VerNeedIterator,
    parse::ParseError,
    string_table::StringTable,
};

use crate::{
    Arch,
    error::{Error, Result},
};

#[derive(Debug, Default)]
pub struct Linkage {
    pub loader: Option<String>,
    /// All of them, also those that an RPATH would find: no library travels beside a binary.
    pub libraries: BTreeSet<String>,
    /// The newest version of glibc that a symbol asks for, number by number.
    pub glibc: Vec<u32>,
}

impl Linkage {
    /// Refuses a file that a node of this architecture could not run.
    pub fn of(path: &Path, bytes: &[u8], arch: Arch) -> Result<Self> {
        let unfit = |reason| Error::Unfit { path: path.to_owned(), reason };
        let not_elf = |error| unfit(format!("it is not a Linux executable ({error}); fetch it again"));
        let file = ElfBytes::<LittleEndian>::minimal_parse(bytes).map_err(not_elf)?;
        if file.ehdr.e_machine != arch.elf_machine() {
            return Err(unfit(format!("it is not built for {arch}; replace it, or change --arch")));
        }
        let linkage = read(&file, bytes).map_err(not_elf)?;
        match linkage.loader.as_deref() {
            Some(loader) if loader != arch.loader() => {
                Err(unfit(format!("it needs the loader {loader}; use a static build or one for glibc")))
            }
            _ => Ok(linkage),
        }
    }
}

fn read(file: &ElfBytes<LittleEndian>, bytes: &[u8]) -> std::result::Result<Linkage, ParseError> {
    let segments: Vec<_> = file.segments().into_iter().flatten().collect();
    let data_of = |kind| segments.iter().find(|s| s.p_type == kind).map(|s| file.segment_data(s)).transpose();
    let loader = data_of(PT_INTERP)?.map(|name| StringTable::new(name).get(0)).transpose()?;
    let mut linkage = Linkage { loader: loader.map(str::to_owned), ..Linkage::default() };

    let Some(dynamic) = data_of(PT_DYNAMIC)? else { return Ok(linkage) };
    let dynamic = DynamicTable::new(LittleEndian, file.ehdr.class, dynamic);
    let values = |tag| dynamic.iter().filter(move |entry| entry.d_tag == tag).map(|entry| entry.d_val());
    let table = |tag| {
        let address = values(tag).next()?;
        segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr).filter(|within| *within < segment.p_filesz)?;
            bytes.get(segment.p_offset.checked_add(within)? as usize..)
        })
    };

    let strings = StringTable::new(table(DT_STRTAB).unwrap_or_default());
    for name in values(DT_NEEDED) {
        let name = strings.get(name as usize)?;
        if !name.starts_with("ld-linux") {
            linkage.libraries.insert(name.to_owned());
        }
    }

    let count = values(DT_VERNEEDNUM).next().unwrap_or(0);
    let needs = table(DT_VERNEED).unwrap_or_default();
    for need in VerNeedIterator::new(LittleEndian, file.ehdr.class, count, 0, needs).flat_map(|(_, all)| all)
    {
        if let Some(version) = strings.get(need.vna_name as usize)?.strip_prefix("GLIBC_") {
            let numbers = version.split('.').map_while(|number| number.parse().ok()).collect();
            linkage.glibc = linkage.glibc.max(numbers);
        }
    }
    Ok(linkage)
}
