//! Where the runtime and the CNI plugins keep their state.

/// The name of saltern's pod network.
pub const NETWORK: &str = "saltern";
/// What the runtime asked of the plugins for each pod, and what they answered.
pub const RESULTS: &str = "/var/lib/cni/results";
/// A file for each address that a pod has now. Results outlive a boot, and these do not.
pub const LEASES: &str = "/run/cni/networks/saltern";
