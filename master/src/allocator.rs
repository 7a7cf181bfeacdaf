//! glibc's allocator for as long as the cluster is small, and mimalloc from then on.
//!
//! glibc keeps an idle process several MiB smaller. But it slows down as its heap grows, until it takes a
//! third of the time of a master with thousands of connections.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicBool, Ordering},
};

use mimalloc::MiMalloc;

const MANY_NODES: usize = 100;
/// From this size on, the units have glibc map each block apart and give it back as soon as it is freed.
const HUGE: usize = 1 << 20;

/// Never unset. Whoever is handed a block has also seen what was set before it was allocated.
static IS_BUSY: AtomicBool = AtomicBool::new(false);

/// For the `#[global_allocator]` of a program that may run a master.
pub struct Allocator;

impl Allocator {
    pub fn expect_nodes(nodes: usize) {
        IS_BUSY.fetch_or(nodes >= MANY_NODES, Ordering::Relaxed);
    }

    /// Gives back what has been freed. glibc keeps that wherever anything above it is still in use.
    #[allow(unsafe_code)]
    pub fn trim() {
        if IS_BUSY.load(Ordering::Relaxed) {
            mimalloc::collect(true);
        }
        #[cfg(target_env = "gnu")]
        // SAFETY: it is given no pointer, and takes the allocator's own locks.
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}

fn suits_mimalloc(size: usize) -> bool {
    size < HUGE && IS_BUSY.load(Ordering::Relaxed)
}

#[allow(unsafe_code)]
fn is_mimallocs(block: *mut u8) -> bool {
    // SAFETY: it takes any address, and only looks that up in its table of pages.
    IS_BUSY.load(Ordering::Relaxed) && unsafe { mimalloc::sys::mi_any_heap_contains(block.cast()) }
}

// SAFETY: a block always goes back to the allocator that made it, with the layout that the caller gave.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match suits_mimalloc(layout.size()) {
            true => unsafe { MiMalloc.alloc(layout) },
            false => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match suits_mimalloc(layout.size()) {
            true => unsafe { MiMalloc.alloc_zeroed(layout) },
            false => unsafe { System.alloc_zeroed(layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match is_mimallocs(block) {
            true if size < HUGE => unsafe { MiMalloc.realloc(block, layout, size) },
            // SAFETY: the caller vouches that `size` is valid with this alignment. The block is under `HUGE`.
            true => unsafe {
                let moved = System.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, layout.size());
                    MiMalloc.dealloc(block, layout);
                }
                moved
            },
            false => unsafe { System.realloc(block, layout, size) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match is_mimallocs(block) {
            true => unsafe { MiMalloc.dealloc(block, layout) },
            false => unsafe { System.dealloc(block, layout) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator;

    #[test]
    fn blocks_keep_their_bytes_and_only_small_ones_from_after_the_switch_are_mimallocs() {
        let blocks = || [1, 1000, HUGE / 2, HUGE].map(|size| vec![7u8; size]);
        Allocator::expect_nodes(MANY_NODES - 1);
        let before = blocks();
        Allocator::expect_nodes(MANY_NODES);
        Allocator::expect_nodes(0);
        for (blocks, owners) in [(before, [false; 4]), (blocks(), [true, true, false, false])] {
            for (mut block, owner) in blocks.into_iter().zip(owners) {
                block.resize(block.len() * 3, 7);
                Allocator::trim();
                assert_eq!(is_mimallocs(block.as_mut_ptr()), owner);
                assert!(block.iter().all(|byte| *byte == 7));
            }
        }
    }
}
