#![no_main]

grebe_fuzz::fuzz!(grebe_server::fuzzing::ARROW_STREAM);
