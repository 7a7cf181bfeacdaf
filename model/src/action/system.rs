//! The arguments of Salt's modules other than `file` and `archive`.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use serde::Deserialize;

use super::{Env, Flag, List, Mode, Number, Package, Text};

/// `test.nop` takes whatever it is given.
#[derive(Debug, Clone, Deserialize)]
pub struct Anything {}

arguments! {
    /// A function that takes nothing but a name.
    Named {
        name: String,
    }

    /// `cmd.run`, `cmd.wait`, `cmd.script` and `cmd.wait_script`.
    Cmd {
        name: String,
        cwd: Option<PathBuf>,
        env: Env,
        prepend_path: Option<String>,
        #[serde(alias = "user")]
        runas: Option<Text>,
        group: Option<Text>,
        umask: Option<Mode>,
        shell: Option<String>,
        /// Without it the text is only split into words.
        python_shell: bool = true,
        /// It is started, and not waited for.
        bg: bool,
        stdin: Option<Text>,
        /// Seconds.
        timeout: Option<f64>,
        ignore_timeout: bool,
        success_retcodes: List<i32>,
        stateful: bool,
        hide_output: bool,
        /// For a script.
        source: Option<List<String>>,
        args: Option<List<Text>>,
    }

    /// `service.running`.
    Running {
        name: String,
        enable: Option<bool>,
        /// A watched change reloads the unit instead of restarting it.
        reload: bool,
        full_restart: bool,
        unmask: bool,
        unmask_runtime: bool,
        /// Seconds to let the unit settle before it is judged.
        init_delay: f64,
        /// As in Salt, systemd is asked instead.
        sig: Option<Text>,
        /// One node at a time may restart it.
        gated: bool,
        /// Seconds.
        timeout: u32 = 90,
    }

    /// `service.dead`.
    Dead {
        name: String,
        enable: Option<bool>,
        sig: Option<Text>,
    }

    Pkg {
        name: String,
        version: Option<Text>,
        /// A template may leave a null among them.
        pkgs: Option<List<Option<Package>>>,
        /// By default the lists are refreshed once in a run, before the first installation.
        refresh: Option<bool>,
        fromrepo: Option<String>,
        install_recommends: bool = true,
        skip_verify: bool,
        hold: Option<bool>,
        /// A held package may be changed, and is then held again.
        update_holds: bool,
        /// Seconds for which refreshed lists count as fresh.
        cache_valid_time: Option<u64>,
        /// With apt, a package's own configuration files replace changed ones.
        force_conf_new: bool,
        force_yes: bool,
        /// For the package manager, when it installs.
        env: Env,
        enablerepo: List<Text>,
        disablerepo: List<Text>,
        /// A later version than the one given will do.
        allow_updates: bool,
        /// Packages by name, each with the place of its file.
        sources: Env,
    }

    /// `pkg.uptodate`.
    Uptodate {
        name: String,
        refresh: bool,
        dist_upgrade: bool,
    }

    /// `pkgrepo.managed` and `pkgrepo.absent`.
    Repository {
        /// For apt, its line; for dnf, its ID.
        name: String,
        humanname: Option<Text>,
        file: Option<PathBuf>,
        enabled: Option<Text>,
        disabled: bool,
        /// At once, after a change. Otherwise the next installation does it.
        refresh: Flag,
        refresh_db: Flag,
        comments: List<Text>,

        dist: Option<Text>,
        comps: Option<Text>,
        architectures: Option<Text>,
        signedby: Option<Text>,
        key_url: Option<String>,
        key_text: Option<String>,
        keyid: List<Text>,
        keyserver: Option<String>,
        /// A key is always a file of its own, which is how apt-key's successors keep it.
        aptkey: bool,
        clean_file: bool,

        baseurl: Option<Text>,
        mirrorlist: Option<Text>,
        metalink: Option<Text>,
        gpgcheck: Option<Text>,
        repo_gpgcheck: Option<Text>,
        gpgkey: Option<Text>,
        priority: Option<Text>,
        exclude: Option<Text>,
        module_hotfixes: Option<Text>,
        skip_if_unavailable: Option<Text>,
        sslverify: Option<Text>,
        metadata_expire: Option<Text>,
        gpgautoimport: Option<Text>,
        includepkgs: Option<Text>,
        failovermethod: Option<Text>,
        sslcacert: Option<Text>,
        sslclientcert: Option<Text>,
        sslclientkey: Option<Text>,
        username: Option<Text>,
        password: Option<Text>,
        proxy: Option<Text>,
        cost: Option<Text>,
        r#type: Option<Text>,
    }

    User {
        name: String,
        uid: Option<u32>,
        /// A group's name or number.
        gid: Option<Text>,
        usergroup: Option<bool>,
        groups: Option<List<Text>>,
        optional_groups: List<Text>,
        remove_groups: bool = true,
        home: Option<String>,
        createhome: bool = true,
        shell: Option<String>,
        fullname: Option<Text>,
        roomnumber: Option<Text>,
        workphone: Option<Text>,
        homephone: Option<Text>,
        other: Option<Text>,
        /// A changed home takes the old one's files along.
        persist_home: bool,
        /// A hash, as in `/etc/shadow`, unless `hash_password` is set.
        password: Option<Text>,
        hash_password: bool,
        empty_password: bool,
        password_lock: Option<bool>,
        /// The fields of `/etc/shadow`, in days.
        date: Option<Number>,
        mindays: Option<Number>,
        maxdays: Option<Number>,
        warndays: Option<Number>,
        inactdays: Option<Number>,
        expire: Option<Number>,
        nologinit: bool,
        enforce_password: bool = true,
        system: bool,
        unique: bool = true,
        allow_uid_change: bool,
        allow_gid_change: bool,
    }

    UserAbsent {
        name: String,
        purge: bool,
        force: bool,
    }

    Group {
        name: String,
        gid: Option<u32>,
        system: bool,
        non_unique: bool,
        members: Option<List<Text>>,
        addusers: List<Text>,
        delusers: List<Text>,
    }

    SshAuth {
        /// The key, alone or as a whole line of `authorized_keys`.
        name: String,
        user: Text,
        enc: String = "ssh-rsa".into(),
        comment: Option<Text>,
        options: List<Text>,
        source: Option<List<String>>,
        config: String = ".ssh/authorized_keys".into(),
        /// Salt's way to tell keys apart. Here they are compared whole.
        fingerprint_hash_type: Option<String>,
    }

    Sysctl {
        name: String,
        value: Text,
        config: Option<PathBuf>,
    }

    Kmod {
        name: String,
        mods: List<String>,
        persist: bool,
        /// A path that exists if the kernel has the feature, in a module or not.
        provides: Option<PathBuf>,
        /// A kernel that lacks the module is no failure.
        optional: bool,
    }

    Mounted {
        name: PathBuf,
        device: String,
        fstype: String,
        opts: List<Text> = List(vec!["defaults".into()]),
        mkmnt: bool,
        dump: u32,
        pass_num: u32,
        persist: bool = true,
        mount: bool = true,
        config: PathBuf = "/etc/fstab".into(),
    }

    Unmounted {
        name: PathBuf,
        device: Option<String>,
        persist: bool,
        config: PathBuf = "/etc/fstab".into(),
    }

    /// `mount.fstab_present`.
    FstabEntry {
        /// The device.
        name: String,
        fs_file: PathBuf,
        fs_vfstype: String,
        fs_mntops: List<Text> = List(vec!["defaults".into()]),
        fs_freq: u32,
        fs_passno: u32,
        config: PathBuf = "/etc/fstab".into(),
    }

    /// `host.only`.
    HostOnly {
        name: IpAddr = Ipv4Addr::LOCALHOST.into(),
        hostnames: List<Text>,
        config: PathBuf = "/etc/hosts".into(),
    }

    /// `host.present` and `host.absent`.
    HostEntry {
        name: String,
        ip: List<IpAddr>,
        clean: bool,
        comment: Option<Text>,
        config: PathBuf = "/etc/hosts".into(),
    }

    Test {
        name: String,
        comment: Option<Text>,
    }

    ConfigurableTest {
        name: String,
        changes: bool = true,
        result: bool = true,
        comment: Option<Text>,
    }

    Notification {
        name: String,
        text: Text,
    }
}

impl From<FstabEntry> for Mounted {
    fn from(entry: FstabEntry) -> Self {
        Self {
            name: entry.fs_file,
            device: entry.name,
            fstype: entry.fs_vfstype,
            opts: entry.fs_mntops,
            dump: entry.fs_freq,
            pass_num: entry.fs_passno,
            config: entry.config,
            mount: false,
            ..Self::default()
        }
    }
}
