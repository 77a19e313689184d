#![no_main]

grebe_fuzz::fuzz!(grebe_hudi::fuzzing::LOG_FILE);
