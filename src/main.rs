use std::process::ExitCode;

// Huge pages are off (see Cargo.toml): with them an idle stream costs four times the memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    legation::main(std::env::args_os())
}
