//! Extracts the commands of CMake's Makefile generators from each target's `flags.make` and
//! `build.make`.

use std::io;

use cudascout_core::host::HostPath;

use super::TreeReader;

/// Reads the build directory whose `CMakeFiles/Makefile.cmake` is `path`.
pub(super) fn read_commands(tree: &mut TreeReader<'_>, path: &HostPath) -> io::Result<()> {
    let generation_time = tree.read_modification_time(&tree.directory.join("Makefile"));
    let mut is_input_list = false;
    tree.visit_lines(path, |tree, line| {
        match line.trim_start().strip_circumfix('"', '"') {
            Some(input) if is_input_list => tree.check_input_time(input, generation_time)?,
            _ => is_input_list = line == "set(CMAKE_MAKEFILE_DEPENDS",
        }
        Ok(())
    })?;
    let target_list = tree.directory.join("CMakeFiles/TargetDirectories.txt");
    tree.visit_lines(&target_list, |tree, line| read_target(tree, &tree.directory.join(line)))
}

fn read_target(tree: &mut TreeReader<'_>, target_directory: &HostPath) -> io::Result<()> {
    // Utility targets have no `flags.make`, and built-in targets have no `build.make` either.
    let ignore_absence = |result: io::Result<()>| match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    };
    let mut variables = Vec::new();
    ignore_absence(tree.visit_lines(&target_directory.join("flags.make"), |_, line| {
        if let Some((name @ ("CUDA_FLAGS" | "CXX_FLAGS"), value)) = line.split_once(" =") {
            variables.push((format!("$({name})"), value.to_owned()));
        }
        Ok(())
    }))?;
    ignore_absence(tree.visit_lines(&target_directory.join("build.make"), |tree, line| {
        let Some(recipe) = line.strip_prefix('\t').filter(|recipe| !recipe.starts_with('@')) else {
            return Ok(());
        };
        let is_cuda_source = recipe.contains("$(CUDA_FLAGS)");
        match variables.iter().find(|(reference, _)| recipe.contains(reference)) {
            // The other recipes of a source file only preprocess it or write assembly.
            Some(_) if !is_cuda_source && !recipe.contains(" -c ") => {}
            Some((reference, value)) => {
                let command = recipe.replacen(reference, value, 1);
                tree.commands.add_command(&command, tree.directory, is_cuda_source, 1);
            }
            None => tree.commands.add_command(recipe, tree.directory, false, 1),
        }
        Ok(())
    }))
}
