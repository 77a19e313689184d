//! Where `sql` and `load` run: on a server, or on one that they start in this process.

use grebe_client::Client;

use crate::args::{DEFAULT_ADDRESS, TargetArgs};
use crate::failure::{Result, note};
use crate::serve;

impl TargetArgs {
    pub fn describe(&self) -> String {
        let given = self.warehouse.clone().or_else(|| self.server.clone());
        given.unwrap_or_else(|| format!("grpc://{DEFAULT_ADDRESS}"))
    }

    /// Connects, does `work`, and shuts an embedded server down however that went.
    pub async fn with_client(&self, work: impl AsyncFnOnce(Client) -> Result<()>) -> Result<()> {
        let Some(warehouse) = &self.warehouse else {
            let client = Client::connect_with(&self.describe(), self.login.options()?).await?;
            return work(client).await;
        };
        let server = serve::start(warehouse, &self.engine).await?;
        // A mistyped path must not look like a warehouse that has lost its tables.
        if server.has_new_warehouse() {
            note(format_args!(
                "note: {warehouse} had no warehouse, so this is a new one"
            ));
        }
        let outcome = async { work(Client::over(server.open_pipe()).await?).await }.await;
        server.shutdown().await;
        outcome
    }
}
