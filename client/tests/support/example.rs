// Each example in the documentation includes this file.

use restante_client::{Client, Result, Topic};
use restante_repository::{Config, Repository};

/// Runs an example against a fresh repository, given its address, a client, and the topic `orders`.
#[tokio::main(flavor = "current_thread")]
pub async fn run(example: impl AsyncFnOnce(&str, Client, Topic) -> Result<()>) {
    let data = tempfile::tempdir().unwrap();
    let mut config = Config::new(data.path());
    config.listen = "127.0.0.1:0".into();
    let repository = Repository::start(config).await.unwrap();
    let address = repository.address().to_string();

    let client = restante_client::connect(&address).await.unwrap();
    client.add_topic("orders").await.unwrap();
    let orders = client.topic("orders").await.unwrap();
    let limit = std::time::Duration::from_secs(120);
    tokio::time::timeout(limit, example(&address, client, orders)).await.unwrap().unwrap();
    repository.shutdown().await;
}
