//! The program that holds a pod's namespaces open.
//!
//! It blocks SIGINT, SIGTERM and SIGCHLD, and waits for one: it leaves on the first two, and reaps
//! children on the last. Blocked signals are queued even for a namespace's first process, so it
//! needs no handlers. It is kept as machine code, so that building a bundle takes no compiler.
//! Raise `releases::PAUSE` with any change here.

use elf::abi::{ET_EXEC, PF_R, PF_W, PF_X, PT_GNU_STACK, PT_LOAD};

use crate::Arch;

#[rustfmt::skip]
const AMD64: &[&[u8]] = &[
    &[0x68, 0x02, 0x40, 0x01, 0x00],       //        push 0x14002   ; the set of the three signals
    &[0x48, 0x89, 0xe3],                   //        mov  rbx, rsp
    &[0x31, 0xff],                         //        xor  edi, edi  ; SIG_BLOCK
    &[0x48, 0x89, 0xde],                   //        mov  rsi, rbx
    &[0x31, 0xd2],                         //        xor  edx, edx
    &[0x41, 0xba, 0x08, 0x00, 0x00, 0x00], //        mov  r10d, 8
    &[0xb8, 0x0e, 0x00, 0x00, 0x00],       //        mov  eax, 14   ; rt_sigprocmask
    &[0x0f, 0x05],                         //        syscall
    &[0x48, 0x89, 0xdf],                   // sleep: mov  rdi, rbx
    &[0x31, 0xf6],                         //        xor  esi, esi
    &[0x31, 0xd2],                         //        xor  edx, edx
    &[0x41, 0xba, 0x08, 0x00, 0x00, 0x00], //        mov  r10d, 8
    &[0xb8, 0x80, 0x00, 0x00, 0x00],       //        mov  eax, 128  ; rt_sigtimedwait
    &[0x0f, 0x05],                         //        syscall
    &[0x83, 0xf8, 0x0f],                   //        cmp  eax, 15   ; SIGTERM
    &[0x74, 0x1f],                         //        je   quit
    &[0x83, 0xf8, 0x02],                   //        cmp  eax, 2    ; SIGINT
    &[0x74, 0x1a],                         //        je   quit
    &[0x83, 0xcf, 0xff],                   // reap:  or   edi, -1   ; any child
    &[0x31, 0xf6],                         //        xor  esi, esi
    &[0xba, 0x01, 0x00, 0x00, 0x00],       //        mov  edx, 1    ; WNOHANG
    &[0x45, 0x31, 0xd2],                   //        xor  r10d, r10d
    &[0xb8, 0x3d, 0x00, 0x00, 0x00],       //        mov  eax, 61   ; wait4
    &[0x0f, 0x05],                         //        syscall
    &[0x85, 0xc0],                         //        test eax, eax
    &[0x7f, 0xe8],                         //        jg   reap
    &[0xeb, 0xc8],                         //        jmp  sleep
    &[0x31, 0xff],                         // quit:  xor  edi, edi
    &[0xb8, 0xe7, 0x00, 0x00, 0x00],       //        mov  eax, 231  ; exit_group
    &[0x0f, 0x05],                         //        syscall
];

#[rustfmt::skip]
const ARM64: &[u32] = &[
    0xd288_0040, //        mov  x0, #0x4002        ; the set of the three signals
    0xf2a0_0020, //        movk x0, #1, lsl #16
    0xf81f_0fe0, //        str  x0, [sp, #-16]!
    0xd280_0000, //        mov  x0, #0             ; SIG_BLOCK
    0x9100_03e1, //        mov  x1, sp
    0xd280_0002, //        mov  x2, #0
    0xd280_0103, //        mov  x3, #8
    0xd280_10e8, //        mov  x8, #135           ; rt_sigprocmask
    0xd400_0001, //        svc  #0
    0x9100_03e0, // sleep: mov  x0, sp
    0xd280_0001, //        mov  x1, #0
    0xd280_0002, //        mov  x2, #0
    0xd280_0103, //        mov  x3, #8
    0xd280_1128, //        mov  x8, #137           ; rt_sigtimedwait
    0xd400_0001, //        svc  #0
    0xf100_3c1f, //        cmp  x0, #15            ; SIGTERM
    0x5400_0180, //        b.eq quit
    0xf100_081f, //        cmp  x0, #2             ; SIGINT
    0x5400_0140, //        b.eq quit
    0x9280_0000, // reap:  mov  x0, #-1            ; any child
    0xd280_0001, //        mov  x1, #0
    0xd280_0022, //        mov  x2, #1             ; WNOHANG
    0xd280_0003, //        mov  x3, #0
    0xd280_2088, //        mov  x8, #260           ; wait4
    0xd400_0001, //        svc  #0
    0xf100_001f, //        cmp  x0, #0
    0x54ff_ff2c, //        b.gt reap
    0x17ff_ffee, //        b    sleep
    0xd280_0000, // quit:  mov  x0, #0
    0xd280_0bc8, //        mov  x8, #94            ; exit_group
    0xd400_0001, //        svc  #0
];

const LOAD_ADDRESS: u64 = 0x40_0000;
const FILE_HEADER: u16 = 64;
const SEGMENT_HEADER: u16 = 56;

/// A static executable: the file header, two segment headers, and the code.
pub fn program(arch: Arch) -> Vec<u8> {
    let code = match arch {
        Arch::Amd64 => AMD64.concat(),
        Arch::Arm64 => ARM64.iter().flat_map(|word| word.to_le_bytes()).collect(),
    };
    let headers = u64::from(FILE_HEADER + 2 * SEGMENT_HEADER);
    [
        file_header(arch, LOAD_ADDRESS + headers),
        segment_header(PT_LOAD, PF_R | PF_X, LOAD_ADDRESS, headers + code.len() as u64),
        segment_header(PT_GNU_STACK, PF_R | PF_W, 0, 0),
        code,
    ]
    .concat()
}

fn file_header(arch: Arch, entry: u64) -> Vec<u8> {
    let (segments_at, sections_at) = (u64::from(FILE_HEADER), 0);
    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(); // 64 bits, little-endian
    header.extend([ET_EXEC, arch.elf_machine()].map(u16::to_le_bytes).concat());
    header.extend(1_u32.to_le_bytes()); // ELF version
    header.extend([entry, segments_at, sections_at].map(u64::to_le_bytes).concat());
    header.extend(0_u32.to_le_bytes()); // flags
    header.extend([FILE_HEADER, SEGMENT_HEADER, 2, 0, 0, 0].map(u16::to_le_bytes).concat());
    header
}

fn segment_header(kind: u32, flags: u32, address: u64, size: u64) -> Vec<u8> {
    let (offset, largest_page) = (0, 0x1_0000);
    let mut header = [kind, flags].map(u32::to_le_bytes).concat();
    header.extend([offset, address, address, size, size, largest_page].map(u64::to_le_bytes).concat());
    header
}
