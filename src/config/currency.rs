//! Which currency a config counts in. Amounts in two currencies are never added up.

use super::Config;
use crate::report::Currency;

impl Config {
    /// The currency of its costs and of `max_cost`. Unless it names one, that is the US dollar if all its prices come
    /// from the catalogue, and has no name if it has prices of its own.
    pub fn currency(&self) -> Currency {
        let of_models = self.models.values().filter_map(|options| options.price);
        let of_agents = self.agents.values().filter_map(|table| table.outside.as_ref()?.price);
        // Zero is the same in every currency.
        let is_free = of_models.chain(of_agents).all(|price| price == price.times(0.0));
        self.currency.unwrap_or(if is_free { Currency::USD } else { Currency::default() })
    }

    /// What one US dollar is in its currency, if that is known.
    pub(crate) fn exchange_rate(&self) -> Option<f64> {
        if self.currency() == Currency::USD { Some(1.0) } else { self.exchange_rate }
    }
}
