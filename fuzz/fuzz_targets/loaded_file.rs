#![no_main]

grebe_fuzz::fuzz!(grebe_load::fuzzing::LOADED_FILE);
