//! The fields of the kubelet's, kube-proxy's and containerd's configuration files.
//!
//! Keys are joined by `>`. A `*` is any key, and `[]` is each item of a list.

use Shape::{Any, Duration, Number, Quantity, Switch, Text, Whole};
use saltern_model::Version;

#[derive(Clone, Copy)]
pub enum Shape {
    Switch,
    Whole,
    Number,
    Duration,
    /// Text or a number.
    Quantity,
    Text,
    Any,
}

type Fields = &'static [(Shape, &'static str)];
type Series = (u32, u32);

pub struct Table {
    pub program: &'static str,
    pub reference: &'static str,
    /// Fields, and the keys that they are under.
    pub sections: &'static [(&'static str, Fields)],
    /// The last keys of fields, by the first version that has them.
    pub added: &'static [(Series, &'static str)],
    /// Likewise by the first that lacks them, with what to do instead.
    pub removed: &'static [(Series, &'static str, &'static str)],
    /// Releases from this one on may have fields that the table lacks.
    pub unread_from: Version,
    pub ignores_case: bool,
}

pub const KUBELET: Table = Table {
    program: "the kubelet",
    reference: "https://kubernetes.io/docs/reference/config-api/kubelet-config.v1beta1/",
    sections: &[("", KUBELET_FIELDS), ("logging", LOGGING)],
    added: &[((1, 36), "tlsCurvePreferences memoryReservationPolicy"), ((1, 37), "defaultPodSysctls")],
    removed: &[],
    unread_from: Version(1, 37, 0),
    ignores_case: false,
};

pub const KUBE_PROXY: Table = Table {
    program: "kube-proxy",
    reference: "https://kubernetes.io/docs/reference/config-api/kube-proxy-config.v1alpha1/",
    sections: &[("", KUBE_PROXY_FIELDS), ("logging", LOGGING)],
    added: &[],
    ..KUBELET
};

/// Of other plugins than the CRI's, any setting is taken.
pub const CONTAINERD: Table = Table {
    program: "containerd",
    reference: "what `containerd config default` prints",
    sections: &[
        ("", CONTAINERD_FIELDS),
        ("plugins>io.containerd.grpc.v1.cri", CRI),
        ("plugins>io.containerd.grpc.v1.cri", CRI_IMAGES),
        ("plugins>io.containerd.cri.v1.runtime", CRI),
        ("plugins>io.containerd.cri.v1.images", CRI_IMAGES),
        ("plugins>io.containerd.cri.v1.images", CRI_IMAGES_2),
    ],
    added: &[((2, 0), "cgroup_writable sandboxer io_type bin_dirs use_internal_loopback")],
    removed: &[
        ((2, 0), "configs>*>tls", "set the registry's `ca` in the section `registries`"),
        (
            (2, 0),
            "plugin_dir systemd_cgroup disable_cgroup no_pivot default_runtime untrusted_workload_runtime
             runtime_engine runtime_root",
            "remove it",
        ),
    ],
    unread_from: Version(2, 3, 5),
    ignores_case: true,
};

const KUBELET_FIELDS: Fields = &[
    (
        Switch,
        "authentication>anonymous>enabled authentication>webhook>enabled cgroupsPerQOS cpuCFSQuota
         enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
         enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler
         enableSystemLogQuery failCgroupV1 failSwapOn featureGates>* kernelMemcgNotification
         localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings
         protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault serializeImagePulls
         serverTLSBootstrap singleProcessOOMKill",
    ),
    (
        Whole,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod
         healthzPort imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit
         iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods
         nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj podPidsLimit podsPerCore port
         readOnlyPort registryBurst registryPullQPS reservedMemory>[]>numaNode
         shutdownGracePeriodByPodPriority>[]>priority
         shutdownGracePeriodByPodPriority>[]>shutdownGracePeriodSeconds tlsCurvePreferences>[]
         tracing>samplingRatePerMillion userNamespaces>idsPerPod",
    ),
    (Number, "memoryThrottlingFactor"),
    (
        Duration,
        "authentication>webhook>cacheTTL authorization>webhook>cacheAuthorizedTTL
         authorization>webhook>cacheUnauthorizedTTL containerLogMonitorInterval cpuCFSQuotaPeriod
         cpuManagerReconcilePeriod crashLoopBackOff>maxContainerRestartPeriod
         evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge
         imageMinimumGCAge nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout
         shutdownGracePeriod shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout syncFrequency
         volumeStatsAggPeriod",
    ),
    (
        Quantity,
        "evictionHard>* evictionMinimumReclaim>* evictionSoft>* kubeReserved>* reservedMemory>[]>limits>*
         systemReserved>*",
    ),
    (
        Text,
        "address allowedUnsafeSysctls>[] apiVersion authentication>x509>clientCAFile authorization>mode
         cgroupDriver cgroupRoot clusterDNS>[] clusterDomain configMapAndSecretChangeDetectionStrategy
         containerLogMaxSize containerRuntimeEndpoint contentType cpuManagerPolicy
         cpuManagerPolicyOptions>* defaultPodSysctls>* enforceNodeAllocatable>[] evictionSoftGracePeriod>*
         hairpinMode healthzBindAddress imagePullCredentialsVerificationPolicy imageServiceEndpoint kind
         kubeReservedCgroup kubeletCgroups memoryManagerPolicy memoryReservationPolicy
         memorySwap>swapBehavior podCIDR podLogsDir preloadedImagesVerificationAllowlist>[] providerID
         qosReserved>* reservedSystemCPUs resolvConf showHiddenMetricsForVersion staticPodPath staticPodURL
         staticPodURLHeader>*>[] systemCgroups systemReservedCgroup tlsCertFile tlsCipherSuites>[]
         tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy topologyManagerPolicyOptions>*
         topologyManagerScope tracing>endpoint volumePluginDir",
    ),
    (Any, "registerWithTaints>[]"),
];

const KUBE_PROXY_FIELDS: Fields = &[
    (
        Switch,
        "bindAddressHardFail conntrack>tcpBeLiberal enableProfiling featureGates>*
         iptables>localhostNodePorts iptables>masqueradeAll ipvs>strictARP nftables>masqueradeAll
         windowsRunAsService winkernel>enableDSR winkernel>forwardHealthCheckVip",
    ),
    (
        Whole,
        "clientConnection>burst conntrack>maxPerCore conntrack>min iptables>masqueradeBit
         nftables>masqueradeBit oomScoreAdj",
    ),
    (Number, "clientConnection>qps"),
    (
        Duration,
        "configSyncPeriod conntrack>tcpCloseWaitTimeout conntrack>tcpEstablishedTimeout
         conntrack>udpStreamTimeout conntrack>udpTimeout iptables>minSyncPeriod iptables>syncPeriod
         ipvs>minSyncPeriod ipvs>syncPeriod ipvs>tcpFinTimeout ipvs>tcpTimeout ipvs>udpTimeout
         nftables>minSyncPeriod nftables>syncPeriod",
    ),
    (
        Text,
        "apiVersion bindAddress clientConnection>acceptContentTypes clientConnection>contentType
         clientConnection>kubeconfig clusterCIDR detectLocal>bridgeInterface
         detectLocal>interfaceNamePrefix detectLocalMode healthzBindAddress hostnameOverride
         ipvs>excludeCIDRs>[] ipvs>scheduler kind metricsBindAddress mode nodePortAddresses>[] portRange
         showHiddenMetricsForVersion winkernel>networkName winkernel>rootHnsEndpointName
         winkernel>sourceVip",
    ),
];

const LOGGING: Fields = &[
    (Switch, "options>json>splitStream options>text>splitStream"),
    (Whole, "verbosity vmodule>[]>verbosity"),
    (Quantity, "options>json>infoBufferSize options>text>infoBufferSize"),
    (Text, "format vmodule>[]>filePattern"),
    (Any, "flushFrequency"),
];

const CONTAINERD_FIELDS: Fields = &[
    (Switch, "debug>log_trace_id metrics>grpc_histogram"),
    (
        Whole,
        "debug>gid debug>uid grpc>gid grpc>max_recv_message_size grpc>max_send_message_size grpc>uid
         oom_score ttrpc>gid ttrpc>uid version",
    ),
    (
        Text,
        "cgroup>path debug>address debug>format debug>level disabled_plugins>[] grpc>address
         grpc>tcp_address grpc>tcp_tls_ca grpc>tcp_tls_cert grpc>tcp_tls_common_name grpc>tcp_tls_key
         imports>[] metrics>address plugin_dir proxy_plugins>*>address proxy_plugins>*>capabilities>[]
         proxy_plugins>*>exports>* proxy_plugins>*>platform proxy_plugins>*>type required_plugins>[] root
         state stream_processors>*>accepts>[] stream_processors>*>args>[] stream_processors>*>env>[]
         stream_processors>*>path stream_processors>*>returns temp timeouts>* ttrpc>address",
    ),
    (Any, "plugins>*"),
];

const CRI: Fields = &[
    (
        Switch,
        "cni>setup_serially cni>use_internal_loopback containerd>disable_snapshot_annotations
         containerd>discard_unpacked_layers containerd>ignore_blockio_not_enabled_errors
         containerd>ignore_rdt_not_enabled_errors containerd>no_pivot containerd>runtimes>*>cgroup_writable
         containerd>runtimes>*>privileged_without_host_devices
         containerd>runtimes>*>privileged_without_host_devices_all_devices_allowed
         device_ownership_from_security_context disable_apparmor disable_cgroup disable_hugetlb_controller
         disable_proc_mount disable_tcp_service enable_cdi enable_criu
         enable_experimental_restore_via_create enable_selinux enable_tls_streaming
         enable_unprivileged_icmp enable_unprivileged_ports ignore_image_defined_volumes
         netns_mounts_under_state_dir restrict_oom_score_adj systemd_cgroup
         tolerate_missing_hugetlb_controller",
    ),
    (
        Whole,
        "cni>max_conf_num containerd>runtimes>*>cni_max_conf_num max_container_log_line_size
         selinux_category_range",
    ),
    (
        Text,
        "cdi_spec_dirs>[] cni>bin_dir cni>bin_dirs>[] cni>conf_dir cni>conf_template cni>ip_pref
         containerd>default_runtime_name containerd>runtimes>*>base_runtime_spec
         containerd>runtimes>*>cni_conf_dir containerd>runtimes>*>container_annotations>[]
         containerd>runtimes>*>io_type containerd>runtimes>*>pod_annotations>[]
         containerd>runtimes>*>runtime_engine containerd>runtimes>*>runtime_path
         containerd>runtimes>*>runtime_root containerd>runtimes>*>runtime_type
         containerd>runtimes>*>sandbox_mode containerd>runtimes>*>sandboxer
         containerd>runtimes>*>snapshotter containerd>snapshotter drain_exec_sync_io_timeout
         ignore_deprecation_warnings>[] sandbox_image stats_retention_period stream_idle_timeout
         stream_server_address stream_server_port unset_seccomp_profile
         x509_key_pair_streaming>tls_cert_file x509_key_pair_streaming>tls_key_file",
    ),
    (Any, "containerd>default_runtime containerd>runtimes>*>options>* containerd>untrusted_workload_runtime"),
];

const CRI_IMAGES: Fields = &[
    (Switch, "image_pull_with_sync_fs registry>configs>*>tls>insecure_skip_verify"),
    (Whole, "max_concurrent_downloads"),
    (
        Text,
        "image_decryption>key_model image_pull_progress_timeout registry>auths>*>auth
         registry>auths>*>identitytoken registry>auths>*>password registry>auths>*>username
         registry>config_path registry>configs>*>auth>auth registry>configs>*>auth>identitytoken
         registry>configs>*>auth>password registry>configs>*>auth>username registry>configs>*>tls>ca_file
         registry>configs>*>tls>cert_file registry>configs>*>tls>key_file registry>headers>*>[]
         registry>mirrors>*>endpoint>[]",
    ),
    (Any, "stats_collect_period"),
];

/// containerd 2 reads these only from the section of its images plugin.
const CRI_IMAGES_2: Fields = &[
    (Switch, "disable_snapshot_annotations discard_unpacked_layers use_local_image_pull"),
    (Whole, "concurrent_layer_fetch_buffer"),
    (Text, "pinned_images>* runtime_platforms>*>platform runtime_platforms>*>snapshotter snapshotter"),
];
