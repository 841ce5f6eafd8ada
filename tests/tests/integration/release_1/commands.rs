use enclave_query_tests::folder::Folder;
use enclave_query_tests::shared;

#[test]
fn every_command_and_flag_of_the_first_release_is_there() {
    let Some(release) = shared::data("release-1") else {
        return;
    };
    let listed = std::fs::read_to_string(release.join("commands.txt")).unwrap();
    let folder = Folder::empty();
    let mut flags_found = 0;
    for line in listed.lines() {
        let (flags, command): (Vec<_>, Vec<_>) =
            line.split(' ').partition(|word| word.starts_with("--"));
        // The list has the flags that a command's help names, which include those of its examples.
        let help = folder.run(command.iter().chain(&["--help"])).success();
        let has_subcommands = help.contains("\nCommands:");
        let is_flag = |line: &&str| line.trim_start().starts_with('-');
        let options: Vec<_> = help
            .lines()
            .filter(|line| has_subcommands || is_flag(line))
            .collect();
        for flag in flags {
            let mut words = options.iter().flat_map(|line| line.split([' ', ',', '=']));
            assert!(
                words.any(|word| word == flag),
                "`{}` has lost {flag}",
                command.join(" ")
            );
            flags_found += 1;
        }
    }
    assert!(flags_found > 100);
}
