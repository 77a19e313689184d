//! What each statement needs of its user. The tables that its queries read are checked as they are
//! planned.

use grebe_base::Right;
use grebe_coordinator::{Privilege, TableName};

use super::{Call, Command, Procedure, Statement};
use crate::catalog::Listing;

impl Statement {
    /// The right for which no grant can stand in.
    pub fn right(&self) -> Right {
        match self {
            Self::Show(Listing::Sources) | Self::Copy(..) => Right::Admin,
            Self::CreateTable(create, _) if create.spec.location.is_some() => Right::Admin,
            Self::ShowWorkers => Right::Read,
            Self::Command(
                Command::CreateDatabase { .. }
                | Command::DropDatabase { .. }
                | Command::Detach(_)
                | Command::AbortTransactions(_)
                | Command::Source { .. }
                | Command::Grant(_)
                | Command::Revoke(_)
                | Command::Call(Call {
                    procedure: Procedure::RollbackToSavepoint(_),
                    ..
                }),
            ) => Right::Admin,
            _ => Right::None,
        }
    }

    /// `is_temporary` tells the session's own views, which need nothing.
    pub fn privileges(
        &self,
        is_temporary: &dyn Fn(&TableName) -> bool,
    ) -> Vec<(Privilege, &TableName)> {
        use Privilege::{Select, Write};
        match self {
            Self::Explain(_, explained) => explained
                .privileges(is_temporary)
                .into_iter()
                .map(|(_, name)| (Select, name))
                .collect(),
            Self::Show(Listing::Table(name, _))
            | Self::Command(Command::Needless(name, _) | Command::DropView { name, .. })
                if is_temporary(name) =>
            {
                Vec::new()
            }
            Self::Show(listing) => Vec::from_iter(listing.table().map(|name| (Select, name))),
            Self::CreateView(create, _) if !create.is_temporary => vec![(Write, &create.view.name)],
            Self::CreateTable(create, _) => {
                let model = create.like.iter().map(|name| (Select, name));
                model.chain([(Write, &create.spec.name)]).collect()
            }
            Self::Command(Command::Needless(name, _)) => vec![(Select, name)],
            Self::Command(Command::Rename { name, to }) => vec![(Write, name), (Write, to)],
            Self::Command(
                Command::DropView { name, .. }
                | Command::Lock { name, .. }
                | Command::Unlock { name, .. },
            ) => vec![(Write, name)],
            _ => Vec::from_iter(self.table().map(|name| (Write, name))),
        }
    }
}
