//! Choosing which small manifests to merge.
//!
//! Each commit writes its whole list, so the list must stay short. Merging all small manifests into
//! one would write the same entries again and again. Instead a manifest is in a tier by its number
//! of files, and a full tier becomes one manifest of a higher one. An entry is then written at most
//! once for each tier, and a list has fewer than [`FAN_IN`] manifests in each.

use std::collections::BTreeMap;

use super::Manifest;

/// How many manifests fill a tier. Those of the next tier have that many times the files.
pub const FAN_IN: usize = 8;
/// A manifest above all tiers, of 4,096 files or more, is left as it is.
const TIERS: u32 = 4;
/// So is one of this size.
const SMALL_BYTES_MAX: u64 = 1 << 20;
/// Bounds what one commit reads of the manifests that another tool has piled up.
const MERGED_MAX: usize = 256;

/// The sets of `manifests` that are to become one each, as ascending positions in the list. Only
/// those for which `may_merge` holds are in any.
pub fn merges(manifests: &[Manifest], may_merge: impl Fn(&Manifest) -> bool) -> Vec<Vec<usize>> {
    let mut kinds = BTreeMap::<_, Vec<Bundle>>::new();
    for (at, manifest) in manifests.iter().enumerate() {
        if let Some(counts) = manifest.counts.filter(|_| manifest.length < SMALL_BYTES_MAX) {
            let bundle = Bundle { files: counts.live_files(), members: vec![at] };
            kinds.entry((manifest.content, manifest.spec_id)).or_default().push(bundle);
        }
    }
    let mut merges = Vec::new();
    for mut bundles in kinds.into_values().filter(|bundles| bundles.len() >= FAN_IN) {
        bundles.retain(|bundle| may_merge(&manifests[bundle.members[0]]));
        (0..TIERS).for_each(|tier| merge_tier(&mut bundles, tier));
        merges.extend(bundles.into_iter().map(|it| it.members).filter(|it| it.len() > 1));
    }
    merges
}

/// Manifests that will be one.
struct Bundle {
    files: u64,
    members: Vec<usize>,
}

fn merge_tier(bundles: &mut Vec<Bundle>, tier: u32) {
    let is_in_tier = |bundle: &Bundle| bundle.files.max(1).ilog(FAN_IN as u64) == tier;
    if bundles.iter().filter(|bundle| is_in_tier(bundle)).count() < FAN_IN {
        return;
    }
    let mut merged = Bundle { files: 0, members: Vec::new() };
    for bundle in bundles.extract_if(.., |bundle| is_in_tier(bundle)).take(MERGED_MAX) {
        merged.files += bundle.files;
        merged.members.extend(bundle.members);
    }
    merged.members.sort_unstable();
    bundles.push(merged);
}
