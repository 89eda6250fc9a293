//! Which calls the running code is inside.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::thread::LocalKey;

/// Calls that are nested deeper than this are not seen.
const MAX_DEPTH: usize = 8;

/// What tells a call from others of its kind. Each kind has a stack of its own.
pub(crate) trait Mark: Copy + 'static {
    /// What the call lends to the code inside it.
    type Loan;

    const STACK: &'static LocalKey<CallStack<Self>>;

    /// Has `visit` see the innermost call that `is_wanted`, if there is one.
    #[inline(always)]
    fn find<R>(
        is_wanted: impl Fn(Self) -> bool,
        visit: impl FnOnce(Self, &mut Option<Self::Loan>) -> R,
    ) -> Option<R> {
        let depth = with_stack(|stack: &CallStack<Self>| stack.depth.get());
        if depth == 0 {
            return None;
        }
        with_stack(|stack: &CallStack<Self>| {
            let mut frames = stack.frames.iter().take(depth);
            let frame = frames.rfind(|frame| frame.mark.get().is_some_and(&is_wanted))?;
            let (mark, mut loan) = (frame.mark.get()?, frame.loan.take());
            let found = visit(mark, &mut loan);
            frame.loan.set(loan);
            Some(found)
        })
    }

    /// Marks the running code as part of this call, and lends it what `owner` holds.
    #[inline(always)]
    fn enter(self, mut owner: Option<&mut Option<Self::Loan>>) -> Entered<'_, Self> {
        let outer_depth = with_stack(|stack: &CallStack<Self>| {
            let depth = stack.depth.replace(stack.depth.get() + 1);
            if let Some(frame) = stack.frames.get(depth) {
                frame.mark.set(Some(self));
                // Most calls lend nothing, and a needless write would stall the owner's next move.
                if let Some(owner) = owner.as_mut().filter(|it| it.is_some()) {
                    frame.loan.set(owner.take());
                }
            }
            depth
        });
        Entered { outer_depth, owner }
    }
}

/// For a thread-local: the calls that its thread is in.
///
/// Unlike Tokio's task-locals it has no destructor, so it can be used while its thread ends.
pub(crate) struct CallStack<M: Mark> {
    depth: Cell<usize>,
    /// The outermost first. Every loan has gone back to its owner before the thread ends.
    frames: ManuallyDrop<[Frame<M>; MAX_DEPTH]>,
}

struct Frame<M: Mark> {
    mark: Cell<Option<M>>,
    loan: Cell<Option<M::Loan>>,
}

impl<M: Mark> CallStack<M> {
    pub const fn new() -> Self {
        let frames = [const { Frame { mark: Cell::new(None), loan: Cell::new(None) } }; MAX_DEPTH];
        Self { depth: Cell::new(0), frames: ManuallyDrop::new(frames) }
    }
}

/// `LocalKey::with` would not be inlined.
#[inline(always)]
fn with_stack<M: Mark, R>(act: impl FnOnce(&CallStack<M>) -> R) -> R {
    M::STACK.try_with(act).expect("a stack is never destroyed")
}

/// Leaves a call when it is dropped, as it also is in a panic.
pub(crate) struct Entered<'a, M: Mark> {
    outer_depth: usize,
    owner: Option<&'a mut Option<M::Loan>>,
}

impl<M: Mark> Drop for Entered<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        with_stack(|stack: &CallStack<M>| {
            stack.depth.set(self.outer_depth);
            if let Some(owner) = &mut self.owner
                && let Some(loan) = stack.frames.get(self.outer_depth).and_then(|it| it.loan.take())
            {
                **owner = Some(loan);
            }
        });
    }
}
