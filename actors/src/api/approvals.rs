//! Finding the calls that wait for consent, and answering them from any process.

use crate::machine::{Inbox, Mail};
use crate::runtime::Tenant;
use crate::store::Query;
use crate::{Approval, Consent, Error, EventKind, Handle, Permission, Receipt, Row, Supervisor};

impl Supervisor {
    /// Answers a request. [`Consent::Always`] also answers the same request of the others in its tree that have the
    /// same settings.
    pub async fn answer_approval(&self, approval: &Approval, consent: Consent) -> Result<Receipt, Error> {
        let runtime = self.runtime();
        let row = runtime.row(approval.session).await?;
        if self.open_approval(&row).await?.as_ref() != Some(approval) {
            return Err(Error::Forbidden(format!(
                "too late: {} no longer waits for this approval",
                row.spec.key
            )));
        }
        let mail = |approval: &Approval| Mail::Consent { number: approval.number, consent };
        if consent == Consent::Always {
            runtime.allow_always(&row.spec, &approval.permission).await?;
        }
        let receipt = runtime.post(&row.spec, mail(approval)).await?;
        if consent == Consent::Always {
            let mut others = runtime.store.rows(Query::Unsettled(row.spec.tree)).await?;
            others.retain(|other| Tenant::of(&other.spec) == Tenant::of(&row.spec));
            for other in others {
                let same =
                    self.open_approval(&other).await?.filter(|its| its.permission == approval.permission);
                if let Some(same) = same {
                    match runtime.post(&other.spec, mail(&same)).await {
                        Ok(_) | Err(Error::TooLate { .. } | Error::UnknownTarget { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        Ok(self.handle(row).receipt(receipt))
    }

    /// Whether this request has been allowed [always](Consent::Always) since it was made, as in another tree.
    pub async fn is_always_allowed(&self, approval: &Approval) -> Result<bool, Error> {
        let session = self.runtime().row(approval.session).await?.spec;
        self.runtime().is_always_allowed(&session, &approval.permission).await
    }

    /// What has been allowed [always](Consent::Always), under any settings.
    pub async fn standing_approvals(&self) -> Result<Vec<Permission>, Error> {
        self.runtime().standing_approvals().await
    }

    /// Has this asked about again, under all settings.
    pub async fn revoke_approval(&self, permission: &Permission) -> Result<(), Error> {
        self.runtime().revoke_approval(permission).await
    }

    /// The inbox is read after the row, and the row again after that, so that an answer is seen in one of them.
    async fn open_approval(&self, row: &Row) -> Result<Option<Approval>, Error> {
        let Some(asked) = &row.progress.approval else { return Ok(None) };
        let (store, mut inbox) = (&self.runtime().store, Inbox::default());
        inbox.read(row.spec.id, &store.inbox(row.spec.id, 0).await?)?;
        let now = store.rows(Query::Id(row.spec.id)).await?.pop().and_then(|row| row.progress.approval);
        Ok(now.filter(|now| now == asked && !inbox.settles(asked.number)).map(|open| *open))
    }
}

impl Handle {
    /// The requests, its own and its descendants', that wait and have no answer on its way.
    pub async fn approvals(&self) -> Result<Vec<Approval>, Error> {
        let rows = match self.spec.parent {
            None => self.runtime().store.rows(Query::Unsettled(self.id())).await?,
            Some(_) => [self.row().await?].into_iter().chain(self.descendants().await?).collect(),
        };
        let mut open = Vec::new();
        for row in &rows {
            open.extend(self.supervisor.open_approval(row).await?);
        }
        Ok(open)
    }

    /// Waits until there is such a [request](Self::approvals), or gives `None` once it has settled.
    pub async fn next_approval(&self) -> Result<Option<Approval>, Error> {
        let handle = self.apart();
        self.without_slot(async move {
            let mut events = handle.events(handle.last_seq().await?).stored_only();
            let mut open = handle.approvals().await?;
            while open.is_empty()
                && let Some(event) = events.next().await?
            {
                if matches!(event.kind, EventKind::ApprovalAsked { .. }) {
                    open = handle.approvals().await?;
                }
            }
            Ok(open.into_iter().next())
        })
        .await
    }
}
