//! The state language: Jinja and SLS, compiled to a plan.
