fn main() -> std::process::ExitCode {
    melwave::run()
}
