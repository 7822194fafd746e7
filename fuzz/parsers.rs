//! One binary for all targets, since each link takes a while. `PARSER` chooses.

#![no_main]

use std::sync::LazyLock;

use legation::fuzz;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("request") => fuzz::request,
    Ok("route") => fuzz::route,
    Ok("stream") => fuzz::stream,
    Ok("card") => fuzz::card,
    Ok("translation") => fuzz::translation,
    _ => panic!("set PARSER to a folder of fuzz/seeds"),
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
