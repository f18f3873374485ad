//! A folder updater in a window. The UI thread never waits for the disk: everything slow reports
//! back through one `UiQueue`.
//!
//! `cargo run --release -- [SOURCE TARGET [STATE]]`

mod app;
mod services;
mod view;

use std::path::PathBuf;

use eframe::egui::ViewportBuilder;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let [source, target] = [(); 2].map(|()| arguments.next().unwrap_or_default());
    let default_state = || Some(dirs::data_local_dir()?.join("holdfast/desktop"));
    let state = arguments
        .next()
        .map(PathBuf::from)
        .or_else(default_state)
        .ok_or("give a STATE folder")?;

    let viewport = ViewportBuilder::default().with_inner_size([560.0, 320.0]);
    let options = eframe::NativeOptions {
        viewport,
        ..Default::default()
    };
    let create = Box::new(|context: &eframe::CreationContext| {
        Ok(Box::new(app::App::new(
            context.egui_ctx.clone(),
            source,
            target,
            state,
        )) as _)
    });
    Ok(eframe::run_native("Folder updater", options, create)?)
}
