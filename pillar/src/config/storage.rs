//! The `storage` section.

use std::path::Path;

use super::{Config, DataDirs, LocalStorage, field::Field, syntax};

/// `config` is otherwise whole.
pub fn read(field: &Field, config: &Config) -> LocalStorage {
    let [local] = field.section(["local"]);
    let [enabled, place] = local.section(["enabled", "directory"]);
    let directory = place.parse(syntax::data_dir).unwrap_or_else(|| "/var/lib/saltern-volumes".into());
    let settings = config.nodes.values().map(|node| &node.settings).chain([&config.node_defaults]);
    let mut theirs = settings.flat_map(|it| {
        let DataDirs { etcd, containerd, kubelet } = &it.data_dirs;
        [etcd, containerd, kubelet]
    });
    if let Some(outer) = theirs.find(|outer| Path::new(&directory).starts_with(outer)) {
        place.fail(
            format!("{directory} is inside {outer}, which is in dataDirs"),
            "give volumes a directory of their own",
        );
    }
    LocalStorage { enabled: enabled.boolean().unwrap_or(true), directory }
}
