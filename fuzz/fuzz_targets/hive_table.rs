#![no_main]

grebe_fuzz::fuzz!(grebe_hive::fuzzing::HIVE_TABLE);
