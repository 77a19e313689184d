#![no_main]

grebe_fuzz::fuzz!(grebe_sql::fuzzing::STATEMENT);
