//! Decides what a model's calls are charged.

use super::wire::call::ModelConfig;
use crate::Reply;

impl ModelConfig {
    /// Drops the cost that the server reported, if the user has set a price.
    pub(super) fn billed(&self, mut reply: Reply) -> Reply {
        reply.cost = reply.cost.filter(|_| self.provider.options.price.is_none());
        reply
    }
}
