//! Speech from a mel with no model, by Griffin and Lim's phase search.
