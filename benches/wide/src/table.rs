//! Tables of costs by size, in time or in memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

/// Prints a line for each name. Each figure is the median of three.
pub fn table(
    title: &str,
    sizes: &[usize],
    names: &[String],
    measure: impl Fn(usize, usize) -> f64,
) {
    if heading(title, sizes) {
        for (index, name) in names.iter().enumerate() {
            let median = |size: &usize| {
                let mut figures = [0; 3].map(|_| measure(index, *size));
                figures.sort_by(f64::total_cmp);
                figures[1]
            };
            line(name, sizes.iter().map(median));
        }
    }
}

/// Prints it, if the command line asks for this table.
pub fn heading(title: &str, sizes: &[usize]) -> bool {
    let selected = harness::selected(title);
    if selected {
        let sizes = String::from_iter(sizes.iter().map(|size| format!("{size:>11}")));
        println!("\n{title}\n  {:<28}{sizes}", "");
    }
    selected
}

pub fn line(name: &str, figures: impl Iterator<Item = f64>) {
    let figures = String::from_iter(figures.map(|figure| format!("{figure:>11.2}")));
    println!("  {name:<28}{figures}");
}

/// The most bytes that `work` has on the heap at once, beyond what was there. SQLite's own heap and
/// the server's are not seen.
pub fn peak_bytes(work: impl FnOnce()) -> f64 {
    HEAP.now.store(0, Relaxed);
    HEAP.peak.store(0, Relaxed);
    HEAP.counting.store(true, Relaxed);
    work();
    HEAP.counting.store(false, Relaxed);
    HEAP.peak.load(Relaxed) as f64
}

struct Heap {
    counting: AtomicBool,
    now: AtomicIsize,
    peak: AtomicIsize,
}

#[global_allocator]
static HEAP: Heap = Heap {
    counting: AtomicBool::new(false),
    now: AtomicIsize::new(0),
    peak: AtomicIsize::new(0),
};

impl Heap {
    fn count(&self, bytes: isize) {
        if self.counting.load(Relaxed) {
            let now = self.now.fetch_add(bytes, Relaxed) + bytes;
            self.peak.fetch_max(now, Relaxed);
        }
    }
}

// SAFETY: every call is passed on to the system's allocator as it came.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count(layout.size().cast_signed());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.count(-layout.size().cast_signed());
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.count(size.cast_signed() - layout.size().cast_signed());
        unsafe { System.realloc(pointer, layout, size) }
    }
}
