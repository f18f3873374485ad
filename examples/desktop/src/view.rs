//! What the window shows.

use std::time::Duration;

use eframe::egui::{self, Color32, ProgressBar, RichText, Ui};
use holdfast::{BreakerState, Recovery};

use crate::app::{App, Mode};
use crate::services::{SHOWS_TARGET, Services};

impl eframe::App for App {
    /// Called even while the window is hidden, so a step that is pinned here always gets its turn.
    fn logic(&mut self, window: &egui::Context, _: &mut eframe::Frame) {
        self.queue.clone().drain(self);
        if window.input(|input| input.viewport().close_requested()) {
            self.close();
        }
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        egui::CentralPanel::default().show(ui, |ui| {
            ui.spacing_mut().item_spacing = [10.0, 8.0].into();
            ui.heading(&self.status);
            self.folders(ui);
            ui.add(ProgressBar::new(self.fraction).show_percentage());
            ui.horizontal(|ui| self.buttons(ui));
            if !self.detail.is_empty() {
                ui.colored_label(ui.visuals().error_fg_color, &self.detail);
            }
            ui.separator();
            self.services
                .iter()
                .for_each(|services| background(ui, services));
        });
        ui.request_repaint_after(Duration::from_millis(250));
    }
}

impl App {
    fn folders(&mut self, ui: &mut Ui) {
        let (editable, mut edited) = (matches!(self.mode, Mode::Ready), false);
        let rows = [
            ("Source", &mut self.source, true),
            ("Target", &mut self.target, SHOWS_TARGET.get()),
        ];
        egui::Grid::new("folders").show(ui, |ui| {
            for (label, folder, shown) in rows {
                ui.label(label);
                let field =
                    egui::TextEdit::singleline(&mut folder.path).min_size([360.0, 0.0].into());
                edited |= ui.add_enabled(editable, field).lost_focus();
                ui.weak(if shown {
                    &folder.seen
                } else {
                    "being switched"
                });
                ui.end_row();
            }
        });
        if edited {
            self.watch_folders();
        }
    }

    fn buttons(&mut self, ui: &mut Ui) {
        let mut button = |text, enabled| {
            ui.add_enabled(
                enabled,
                egui::Button::new(text).min_size([100.0, 26.0].into()),
            )
            .clicked()
        };
        if let Mode::Asking = self.mode {
            for (text, how) in [("Continue", Recovery::Continue), ("Undo", Recovery::Undo)] {
                if button(text, true) {
                    self.recover(how);
                }
            }
            return;
        }
        if button("Update", matches!(self.mode, Mode::Ready)) {
            self.update();
        }
        if button("Cancel", matches!(self.mode, Mode::Updating(_))) {
            self.cancel();
        }
    }
}

fn background(ui: &mut Ui, services: &Services) {
    ui.strong("Background jobs");
    // This scheduler has no store, so its snapshot reads only memory.
    egui::Grid::new("jobs").show(ui, |ui| {
        for job in services.scheduler.snapshot().unwrap_or_default() {
            ui.label(job.kind.as_deref().unwrap_or("job"));
            ui.weak(format!("{:?}", job.state));
            ui.end_row();
        }
    });
    ui.horizontal(|ui| {
        ui.strong("Breaker on the source");
        ui.label(match services.source_breaker.state() {
            BreakerState::Closed => RichText::new("closed").color(Color32::from_rgb(60, 170, 90)),
            BreakerState::HalfOpen => RichText::new("half-open").color(ui.visuals().warn_fg_color),
            BreakerState::Open => RichText::new("open").color(ui.visuals().error_fg_color),
        });
    });
}
