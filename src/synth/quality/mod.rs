//! How close generated speech comes to the original.
