//! One node's pillar.
