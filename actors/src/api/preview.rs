use crate::catalog::Terms;
use crate::model::estimate_tokens;
use crate::{Error, SessionId, Spawn, Timestamp};

/// What a session would be given, from [`Spawn::preview`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// The tools on offer, each with a high estimate of the tokens that it adds to every request.
    pub tools: Vec<(String, u64)>,
    /// The tools that its agent has and it would not, each with the rule that says so.
    pub removed: Vec<(String, String)>,
}

impl Spawn {
    /// Spawns nothing, and says what the session would be given below these agents, the root first. It needs
    /// no model or key.
    pub async fn preview(self, ancestors: &[&str]) -> Result<Preview, Error> {
        let (catalog, mut terms, mut parent) = (self.origin.catalog(), self.terms, None);
        let mut outline = |terms: &mut Terms| {
            let spec = catalog.outline(terms, SessionId::random(), parent.as_ref(), Timestamp::now())?;
            Ok::<_, Error>(parent.insert(spec).clone())
        };
        for agent in ancestors {
            outline(&mut Terms { agent: (*agent).into(), ..terms.clone() })?;
        }
        let menu = catalog.menu(&outline(&mut terms)?);
        let tools = menu.definitions.iter().map(|tool| (tool.name.clone(), estimate_tokens(tool.bytes())));
        Ok(Preview { tools: tools.collect(), removed: menu.removed.clone() })
    }
}
