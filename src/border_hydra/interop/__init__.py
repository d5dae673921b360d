"""Reading and writing the files of Border, the Rust library."""
