#[cfg(feature = "cuda")]
#[path = "device/lazy_toolkit.rs"]
mod lazy_toolkit;

#[global_allocator]
static ALLOCATOR: melwave::Tallied = melwave::ALLOCATOR;

fn main() -> std::process::ExitCode {
    melwave::run()
}
