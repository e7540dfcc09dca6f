//! Model-checks the shipped commit protocol.

fn main() -> std::process::ExitCode {
    lakelatch_model::command::run()
}
