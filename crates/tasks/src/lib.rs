//! The words that a coordinator and its workers share: a table's definition, the tasks and their
//! results, and the channel that carries them.

mod channel;
mod inline;
mod key_files;
mod services;
mod table;
mod write;

pub use channel::*;
pub use inline::{InlineFile, as_base64};
pub use key_files::*;
pub use services::*;
pub use table::*;
pub use write::*;
