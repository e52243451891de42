//! Captures, registered a window at a time.
//!
//! The driver refuses registrations that overlap. Batches do overlap, those of different pipelines above all, so
//! they share windows at fixed addresses.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use cust::error::CudaResult;
use cust::memory::AsyncCopyDestination;
use cust::prelude::*;
use flowmill_match::{Capture, Stretch};

use crate::{Gpu, Pinned};

const WINDOW: usize = 8 << 20;

struct Registered {
    holders: usize,
    /// It goes before the memory.
    _pinned: Pinned,
    _capture: Capture,
}

/// By start and length. A registration begins and ends under the lock, so the next of its window cannot overlap it.
static WINDOWS: Mutex<BTreeMap<(usize, usize), Registered>> = Mutex::new(BTreeMap::new());

/// Keeps a window registered. Dropping it may make another device current.
struct Hold((usize, usize));

impl Hold {
    /// There is none if the driver refuses.
    fn new(gpu: &'static Gpu, capture: &Capture, window: &[u8]) -> Option<Self> {
        let (key, mut windows) =
            ((window.as_ptr().addr(), window.len()), WINDOWS.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(registered) = windows.get_mut(&key) {
            registered.holders += 1;
        } else {
            // SAFETY: the window is part of the capture, which is kept with it. Each copy from it has a hold.
            let pinned = unsafe { Pinned::new(gpu, window.as_ptr(), window.len()) }?;
            windows.insert(key, Registered { holders: 1, _pinned: pinned, _capture: capture.clone() });
        }
        Some(Self(key))
    }

    /// The parts of a stretch, one for each window that it reaches into.
    fn parts<'a>(gpu: &'static Gpu, stretch: &'a Stretch) -> impl Iterator<Item = (&'a [u8], Option<Self>)> {
        let (Stretch { capture, range }, bytes) = (stretch, (*stretch.capture).as_ref());
        let skew = bytes.as_ptr().addr() % WINDOW;
        ((skew + range.start) / WINDOW..(skew + range.end).div_ceil(WINDOW)).map(move |index| {
            let [start, end] =
                [index, index + 1].map(|edge| (edge * WINDOW).saturating_sub(skew).min(bytes.len()));
            (&bytes[start.max(range.start)..end.min(range.end)], Self::new(gpu, capture, &bytes[start..end]))
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut windows = WINDOWS.lock().unwrap_or_else(PoisonError::into_inner);
        match windows.get_mut(&self.0) {
            Some(Registered { holders: holders @ 2.., .. }) => *holders -= 1,
            _ => drop(windows.remove(&self.0)),
        }
    }
}

/// The windows that one copy reads from. Dropping them may make another device current.
#[derive(Default)]
pub struct Registrations(Vec<Hold>);

impl Registrations {
    /// Lets go of the last copy's windows, and starts copying `stretch` to `buffer` from the offset `at` on.
    /// Returns whether the driver has registered all of it. Otherwise it has copied slowly.
    ///
    /// # Safety
    /// The last copy must be done. `stream` must do this one before `self` or `buffer` is dropped.
    pub unsafe fn copy(
        &mut self,
        gpu: &'static Gpu,
        stretch: Option<&Stretch>,
        (buffer, mut at): (&DeviceBuffer<u8>, usize),
        stream: &Stream,
    ) -> CudaResult<bool> {
        let outdated = self.0.len();
        let mut is_registered = true;
        for (part, hold) in stretch.into_iter().flat_map(|stretch| Hold::parts(gpu, stretch)) {
            let mut place = buffer.index(at..at + part.len());
            at += part.len();
            if let Some(hold) = hold {
                self.0.push(hold);
                // SAFETY: the hold keeps the memory, and the caller keeps that.
                unsafe { place.async_copy_from(part, stream)? };
            } else {
                is_registered = false;
                place.copy_from(part)?;
            }
        }
        // This comes last, so that a window that is still needed is not registered anew.
        self.0.drain(..outdated);
        gpu.enter().map(|()| is_registered)
    }
}
