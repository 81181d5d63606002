//! Turning the user's paths into named clips.
