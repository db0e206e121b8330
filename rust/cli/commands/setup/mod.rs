//! `outrigger setup`: runs the other commands in order, from an installed program to a ready daemon. It keeps no state:
//! each run sees what is left to do, and each command can be killed and goes on where it was.

mod daemon;
mod files;
mod role;
mod service;
mod settings;
mod step;

use anyhow::{Context, anyhow};
use clap::Args;

use self::role::Role;
use self::service::Service;
use self::settings::Settings;
use self::step::Step;
use crate::cli::config::flags::DaemonFlags;
use crate::filecoin::{CircuitId, SectorSize};

#[derive(Args)]
pub struct Options {
    /// sealing, post, both, or circuits like porep-32g,snap-32g [default: ask]
    #[arg(value_name = "WHAT")]
    role: Option<Role>,
    /// For sealing, post and both
    #[arg(long, value_name = "SIZE", default_value = "32GiB")]
    sector_size: SectorSize,
    /// Only say what would be downloaded and written
    #[arg(long)]
    dry_run: bool,
    #[command(flatten, next_help_heading = "Settings, which are written to the configuration")]
    flags: DaemonFlags,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let chosen = options.role.map_or_else(Role::ask, Ok)?.circuits(options.sector_size);
    let settings = Settings::new(&options.flags, &chosen)?;
    let circuits = settings.circuits();
    settings.require_nothing_left_behind(&circuits)?;
    let service = Service::find(&settings)?;
    let steps = steps(&settings, &circuits, service.as_ref())?;

    println!("To set this host up for {}:", CircuitId::join(&circuits, ", "));
    steps.iter().enumerate().for_each(|(index, step)| println!("  {}. {}", index + 1, step.title));
    if options.dry_run {
        println!("This was a dry run, and has changed nothing.");
        return Ok(());
    }
    settings.require_writable()?;
    let count = steps.len();
    for (number, Step { title, action }) in (1..).zip(steps) {
        println!("\n[{number}/{count}] {title}");
        action().with_context(|| format!("setup has stopped at step {number}; mend this, and run it again"))?;
    }
    if service.is_none() {
        daemon::require_no_restart(&settings)?;
        println!(
            "\nNo service was started. Run the daemon with:\n\n  outrigger serve --config {}",
            settings.file.display()
        );
    }
    role::print_for_curio(&settings.config, service.is_some());
    Ok(())
}

fn steps<'a>(
    settings: &'a Settings,
    circuits: &'a [CircuitId],
    service: Option<&'a Service>,
) -> anyhow::Result<Vec<Step<'a>>> {
    // Curio's group must exist before the folder of parameters does.
    let mut steps: Vec<Step> = service.and_then(Service::installation).into_iter().collect();
    steps.push(Step::new("Check the driver, the cards and the memory", move || {
        settings.run("doctor", &["--without-files"])?;
        service.map_or(Ok(()), |_| service::require_access(settings))
    }));
    steps.extend(files::steps(settings, circuits)?);
    steps.push(Step::new("Prove on each card, and ask Filecoin's verifier", move || {
        if daemon::is_running(settings) {
            println!("skipped, since a daemon has the cards");
            return Ok(());
        }
        let list = CircuitId::join(circuits, ",");
        let hint =
            |error| anyhow!("{error}; if a file is damaged, `outrigger params fetch --circuit {list}` replaces it");
        settings.run("qualify", &["--circuit", &list]).map_err(hint)
    }));
    steps.extend(settings.writing());
    steps.extend(service.map(|service| service.start(settings)));
    Ok(steps)
}
