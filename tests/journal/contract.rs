use holdfast::store::MemoryStore;
use holdfast::testing::check_store;

#[test]
fn the_memory_store_keeps_the_contract() {
    check_store(&MemoryStore::new());
}
