use super::*;

fn member(number: usize, kind: MemberKind) -> Member {
    Member {
        id: format!("node{number}"),
        kind,
        started_at_ms: number as Millis,
        is_leaving: false,
        holdings: BTreeMap::new(),
        layout: None,
    }
}

/// Lets each member do its duties once. A copy takes one round for each stage.
fn round(members: &mut [Member], partitions: u16) {
    let said = members.to_vec();
    let placement = Placement::of(&said);
    for member in members {
        member.layout = placement.layout_by(&member.id, member.layout.take(), partitions);
        for partition in 0..partitions {
            let duty = placement.duty(member, partition);
            if duty == Duty::Release {
                member.holdings.remove(&partition);
            } else if let Some(holding) = member.holdings.get_mut(&partition) {
                holding.stage = match holding.stage {
                    Stage::Restoring => Stage::Current,
                    Stage::Current => Stage::Whole,
                    _ if placement.has_spare_copy(partition) => Stage::Checked,
                    stage => stage,
                };
                *holding =
                    Holding { leads: duty == Duty::Lead, is_in_step: true, offset: 7, ..*holding };
            } else if duty != Duty::Hold {
                member.holdings.insert(partition, Holding::RESTORING);
            }
        }
    }
}

fn settle(members: &mut [Member], partitions: u16) {
    let mut unled_rounds = vec![0; partitions.into()];
    let was_led = |partition| members.iter().any(|it| it.leads(partition));
    let led: Vec<_> = (0..partitions).filter(|partition| was_led(*partition)).collect();
    for _ in 0..12 {
        round(members, partitions);
        for partition in led.iter().copied() {
            let owners = members.iter().filter(|it| it.leads(partition)).count();
            unled_rounds[usize::from(partition)] += usize::from(owners == 0);
            assert!(owners <= 1 && unled_rounds[usize::from(partition)] <= 1, "{members:#?}");
        }
    }
}

fn cluster(nodes: usize, partitions: u16) -> Vec<Member> {
    let mut members = Vec::new();
    for number in 0..nodes {
        members.push(member(number, MemberKind::Orchestrator));
        settle(&mut members, partitions);
    }
    members
}

fn spread(counts: impl Iterator<Item = usize> + Clone) -> usize {
    counts.clone().max().unwrap() - counts.min().unwrap()
}

#[test]
fn nodes_that_join_end_with_even_shares_and_never_hold_work_up() {
    for partitions in [1, 2, 3, 4, 7, 16] {
        for nodes in 1..=9 {
            let members = cluster(nodes, partitions);
            for partition in 0..partitions {
                let copies = members.iter().filter_map(|it| it.holding(partition, Stage::Whole));
                assert_eq!(copies.clone().count(), nodes.min(COPIES));
                assert_eq!(copies.filter(|it| it.leads).count(), 1);
            }
            assert!(spread(members.iter().map(|it| it.holdings.len())) <= 1);
            let led = |it: &Member| it.holdings.values().filter(|it| it.leads).count();
            assert!(spread(members.iter().map(led)) <= 1);
            assert!(members.iter().all(|it| Placement::of(&members).is_ready(it, partitions)));
        }
    }
}

#[test]
fn the_standby_leads_as_soon_as_the_owner_is_gone() {
    for (nodes, partitions) in [(2, 4), (3, 4), (4, 4), (4, 16)] {
        for victim in 0..nodes {
            let mut members = cluster(nodes, partitions);
            members.remove(victim);
            round(&mut members, partitions);
            for partition in 0..partitions {
                let copies = members.iter().filter_map(|it| it.holding(partition, Stage::Whole));
                assert_eq!(copies.filter(|it| it.leads).count(), 1);
            }
        }
    }
}

#[test]
fn an_api_node_stands_by_until_there_is_a_second_orchestrator() {
    let mut members = vec![member(0, MemberKind::Api), member(1, MemberKind::Orchestrator)];
    let held = |members: &[Member]| Vec::from_iter(members.iter().map(|it| it.holdings.len()));
    settle(&mut members, 4);
    assert_eq!(held(&members), [4, 4]);
    assert!((0..4).all(|partition| members[1].leads(partition)));
    members.extend([member(2, MemberKind::Orchestrator), member(3, MemberKind::Command)]);
    settle(&mut members, 4);
    assert_eq!(held(&members), [0, 4, 4, 0]);
    members.drain(..3);
    settle(&mut members, 4);
    assert_eq!(held(&members), [4]);
}
