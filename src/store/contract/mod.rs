//! What every store must do. Each test runs against SQLite and against Redis.

macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::settings(folder.path().join("state.db"), None)).await;
            }
        )*}
        mod on_redis {$(
            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $test() {
                let server = super::RedisServer::start(&[]);
                super::$test(super::settings("unused".into(), Some(server.url()))).await;
            }
        )*}
    };
}

mod fixtures;
mod pairings;
#[expect(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../../tests/proxy/harness/redis.rs"]
mod server;
mod tasks;
mod webhooks;
