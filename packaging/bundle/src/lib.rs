//! Builds and reads bundles of Kubernetes binaries and images.
