//! Where a table may lie.

use grebe_base::{Error, Result};
use grebe_storage::Location;

use crate::catalog::Folder;
use crate::term::{CONTROL_FOLDER, Term};
use crate::{TableFormat, TableName, TableSpec};

impl Term {
    pub fn choose_folder(&self, spec: &TableSpec) -> Result<Folder> {
        let TableName { database, table } = &spec.name;
        let default = format!("{database}/{table}");
        let folder = self.allowed_folder(spec.location.as_deref().unwrap_or(&default))?;
        self.check_unshared(&folder.location(&self.warehouse)?, spec.format)?;
        Ok(folder)
    }

    /// A relative path starts from the warehouse.
    pub fn allowed_folder(&self, text: &str) -> Result<Folder> {
        let asked = match text.starts_with('/') || text.contains(':') {
            true => Location::parse(text)?,
            false => self.warehouse.join(text.trim_end_matches('/'))?,
        };
        let location = self.stores.resolve(&asked)?;
        let is_allowed = |root| location.relative_to(root).is_some();
        let folder = match location.relative_to(&self.warehouse) {
            Some(path) => Folder::InWarehouse(path),
            None if self.allowed_locations.iter().any(is_allowed) => {
                Folder::Outside(location.clone())
            }
            None => {
                return Err(Error::permission_denied(format!(
                    "LOCATION {asked} is outside the warehouse and every --allow-location"
                )));
            }
        };
        if overlap(&location, &self.warehouse.join(CONTROL_FOLDER)?) {
            return Err(Error::invalid(overlapping(
                &location,
                "the warehouse's own files",
            )));
        }
        Ok(folder)
    }

    fn check_unshared(&self, location: &Location, format: TableFormat) -> Result<()> {
        let directory = self.directory.read();
        for other in directory.tables.values().map(|table| table.entry()) {
            // Nobody here writes a Hive table, so it may be read as of several write ids.
            let may_share = [format, other.definition.format] == [TableFormat::HiveAcid; 2];
            if !may_share && overlap(location, &other.info.location) {
                let owner = format!("table {}", other.info.name);
                return Err(Error::invalid(overlapping(location, &owner)));
            }
        }
        for path in directory.unpurged.values() {
            if overlap(location, &self.warehouse.join(path)?) {
                let owner = "a dropped table that is not yet deleted";
                return Err(Error::unavailable(overlapping(location, owner)));
            }
        }
        Ok(())
    }
}

fn overlap(one: &Location, other: &Location) -> bool {
    one.relative_to(other).is_some() || other.relative_to(one).is_some()
}

fn overlapping(location: &Location, owner: &str) -> String {
    format!("LOCATION {location} overlaps the folder of {owner}")
}
