fn main() -> Result<(), cudascout::Error> {
    cudascout::Scout::new().link("cudnn>=8")?;
    Ok(())
}
