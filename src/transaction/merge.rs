//! One transaction's steps inside another.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::context::lift;
use super::step::new_group;
use super::{Context, Step, Transaction};

impl<D: Send + 'static, I: Send + Sync + 'static> Transaction<D, I> {
    /// This transaction's steps, fitted to another: `id` converts their ids, and `part` finds their
    /// data inside the other's. Insert them anywhere, or append them with
    /// [`Builder::merge`](super::Builder::merge).
    ///
    /// Each step keeps its flags, retries and executors, and goes on using its own type of id. The
    /// store, clock and logger are the outer transaction's.
    ///
    /// ```
    /// use holdfast::{Step, Transaction};
    ///
    /// let count = Transaction::builder("count")
    ///     .step(Step::new(1, |n: &mut u32, _cx| Ok(*n += 1)))
    ///     .build()?;
    /// let greet = Transaction::builder("greet")
    ///     .step(Step::new("say".to_owned(), |(text, n): &mut (String, u32), _cx| Ok(*text = format!("{n}"))))
    ///     .insert_at(0, count.adapt(|id| format!("count {id}"), |(_, n): &mut (String, u32)| n))
    ///     .build()?;
    /// assert_eq!(greet.run((String::new(), 6)).into_result()?.0, "7");
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn adapt<E: 'static, J: 'static>(
        &self,
        id: impl Fn(&I) -> J + Send + Sync + 'static,
        part: impl Fn(&mut E) -> &mut D + Send + Sync + 'static,
    ) -> Vec<Step<E, J>> {
        let (convert, part) = (Arc::new(id), Arc::new(part));
        let mut groups = HashMap::new();
        let adapt = |step: &Step<D, I>| {
            let mut outer = step.wrap(Arc::new(convert(&step.id)), |_, body| {
                let (id, convert, part) = (step.id.clone(), convert.clone(), part.clone());
                Arc::new(move |data: &mut E, cx: &mut Context<E, J>| {
                    let (find_outer, lift_outer) = (cx.find, cx.lift);
                    let find = |id: &I| find_outer(&convert(id));
                    let lift = lift(|whole: &mut dyn Any| part(lift_outer(whole)));
                    body(
                        part(data),
                        &mut Context {
                            run: cx.run,
                            id: &id,
                            find: &find,
                            lift: &lift,
                            merged: true,
                        },
                    )
                })
            });
            outer.settings.group = step
                .settings
                .group
                .map(|group| *groups.entry(group).or_insert_with(new_group));
            outer
        };
        self.steps.iter().map(adapt).collect()
    }
}
