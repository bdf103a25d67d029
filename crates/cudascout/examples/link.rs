//! A build script that links the library named by its argument, or else cuDNN.

fn main() -> Result<(), cudascout::Error> {
    let name = std::env::args().nth(1).unwrap_or_else(|| "cudnn".to_owned());
    let library = cudascout::Scout::new().link(&name)?;
    if let Some(directory) = library.include_dir {
        println!("cargo::metadata=include={}", directory.display());
    }
    Ok(())
}
