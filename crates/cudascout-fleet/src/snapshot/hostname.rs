//! Reads the host name that `snapshot --hostname` records.

use cudascout_core::host::Host;

const FILES: [&str; 2] = ["/proc/sys/kernel/hostname", "/etc/hostname"];

const VARIABLES: [&str; 3] = ["COMPUTERNAME", "HOSTNAME", "SLURMD_NODENAME"];

/// Returns the name of `host` from its system files, or else from its environment.
pub fn read_hostname(host: &Host) -> Option<String> {
    let from_files = FILES.into_iter().filter_map(|file| {
        let text = host.read_text(&host.to_absolute_path(file), 1 << 16).ok()?;
        Some(text.lines().find(|line| !line.starts_with('#'))?.trim().to_owned())
    });
    let from_variables = VARIABLES.into_iter().filter_map(|name| host.get_variable(name));
    from_files.chain(from_variables.map(str::to_owned)).find(|name| !name.is_empty())
}
