use std::fs;

use enclave_query_publish::PublishOptions;

use crate::desk::{Desk, batch, flip, numbers, table};

#[test]
fn each_damaged_file_is_named_with_its_damage() {
    let desk = Desk::new();
    // Scattered, so that each file has several blocks.
    let ids = numbers((0..30_000_i64).map(|id| (id * id).wrapping_mul(0x1e37_79b9_7f4a_7c15)));
    for part in 0..7 {
        desk.write_parquet(
            &format!("in/part={part}/a.parquet"),
            &batch([("id", ids.clone())]),
            None,
        );
    }
    desk.publish(
        &["in"],
        &PublishOptions {
            codec: "none".parse().unwrap(),
            ..Default::default()
        },
    )
    .unwrap();
    assert_eq!(desk.publisher.verify(&table(), &()).unwrap().damaged, []);

    let files = &desk.manifest().files;
    let data = |part: usize| desk.stored(&files[part].location);
    flip(&data(0), 70_000);
    [0, 140_000]
        .into_iter()
        .for_each(|offset| flip(&data(1), offset));
    fs::remove_file(data(2)).unwrap();
    fs::write(data(3), [fs::read(data(3)).unwrap(), vec![0]].concat()).unwrap();
    flip(&desk.stored(&files[4].block_list), 20);
    fs::remove_file(desk.stored(&files[5].block_list)).unwrap();
    let expected = [
        (&files[0].location, "the block at byte 65536 does not"),
        (&files[1].location, "the blocks at bytes 0, 131072 do not"),
        (&files[2].location, "missing"),
        (&files[3].location, &format!("and had {}", files[3].size)),
        (&files[4].block_list, &files[4].location),
        (&files[5].block_list, "missing"),
    ];
    let damaged = desk.publisher.verify(&table(), &()).unwrap().damaged;
    assert_eq!(damaged.len(), expected.len(), "{damaged:?}");
    for (found, (location, cause)) in damaged.iter().zip(expected) {
        assert!(
            found.url.ends_with(location) && found.cause.contains(cause),
            "{found:?}"
        );
    }
}
