use std::collections::BTreeMap;

use broodline::config::{Config, Providers, Source};
use broodline::providers::{HttpModel, ListingError};
use broodline::{Error, Row};

use crate::commands::cluster;
use crate::places::Places;
use crate::stop::Stop;
use crate::target;
use crate::ui::follow::{Follower, Watched};
use crate::ui::terminal;

pub(crate) async fn resume(places: &Places, target: Option<&str>, json: bool) -> Result<(), Stop> {
    if let Some(store) = places.connect().await? {
        cluster::outwait_the_dead(&store).await?;
    }
    let onlooker = places.onlooker().await?;
    let mut roots = onlooker.orphans().await?;
    let mut why_none =
        format!("No tree is unfinished, other than any that a live process runs.{}", places.lacking_store()?);
    if let Some(target) = target {
        let tree = target::find(&onlooker, target).await?.row().await?.spec.tree;
        roots.retain(|root| root.spec.id == tree);
        why_none = match onlooker.find(&tree.to_string()).await?.row().await?.status.is_settled() {
            true => format!(
                "That tree has finished; `{}` shows it.",
                places.command(&format!("log {}", tree.short()))
            ),
            false => "Another process is running that tree.".into(),
        };
    }
    if roots.is_empty() {
        terminal::note(&why_none);
        return Ok(());
    }

    let mut by_config = BTreeMap::<_, Vec<Row>>::new();
    for root in roots {
        by_config.entry(places.config_source(Some(&root))).or_default().push(root);
    }
    let mut follower = Follower::new(places, json)?;
    let mut stops = Vec::new();
    for (config, roots) in by_config {
        match finish(places, config, roots, &mut follower, &mut stops).await {
            Err(stop @ Stop::Interrupted(_)) => return Err(stop),
            result => stops.extend(result.err()),
        }
    }
    let last = stops.pop();
    for stop in stops {
        stop.report();
    }
    last.map_or(Ok(()), Err)
}

/// A tree that cannot be run goes into `stops`, and does not keep the others from finishing.
async fn finish(
    places: &Places,
    config: Source,
    roots: Vec<Row>,
    follower: &mut Follower<'_>,
    stops: &mut Vec<Stop>,
) -> Result<(), Stop> {
    let config = places.load_config_from(&config)?;
    let roots = within_reach(&config, roots, stops).await;
    let supervisor = places.runner(&config).await?;
    let mut watched = Vec::new();
    for root in &roots {
        watched.push(Watched::from_now(supervisor.handle(root.clone())).await?);
    }
    let mut resumed = Vec::new();
    for (result, watched) in supervisor.resume(roots).await.into_iter().zip(watched) {
        match result {
            Ok(_) => resumed.push(watched),
            Err(Error::OwnedElsewhere { .. } | Error::TooLate { .. }) => {}
            Err(error) => stops.push(error.into()),
        }
    }
    follower.follow(&supervisor, resumed).await
}

/// After a reboot `resume` may well come before the model's server is up. A tree would then fail for
/// good within seconds, so one that can reach none of its models is left as it is.
pub(crate) async fn within_reach(config: &Config, roots: Vec<Row>, stops: &mut Vec<Stop>) -> Vec<Row> {
    let (providers, mut faults, mut reachable) = (Providers::new(config), BTreeMap::new(), Vec::new());
    for root in roots {
        let names = [&root.spec.model].into_iter().chain(config.fallbacks()).filter(|_| !root.is_ending);
        let models: Vec<_> =
            names.filter_map(|name| providers.model(name, &root.spec.settings).ok()).collect();
        let mut causes = Vec::new();
        for provider in models.iter().map(HttpModel::provider) {
            let address = provider.address();
            if !faults.contains_key(&address) {
                let listing = provider.list_models(None).await;
                let fault =
                    if let Err(ListingError::Unreachable(cause)) = listing { Some(cause) } else { None };
                faults.insert(address.clone(), fault);
            }
            let Some(cause) = &faults[&address] else { break };
            causes.push(cause.clone());
        }
        match causes.first().filter(|_| causes.len() == models.len()) {
            Some(cause) => stops
                .push(Stop::Failed(format!("{cause}. The tree {} is left as it is", root.spec.id.short()))),
            None => reachable.push(root),
        }
    }
    reachable
}
