/* Gathers the code that a node agent does not need while it governs. */
SECTIONS {
  .unlocked_text : {
    /*
     * The agent's crate depends on none of these three. Their object files also have the generic
     * code that they instantiate, which is most of their size.
     */
    *plimsoll_cli-*(.text .text.*)
    *plimsoll_controller-*(.text .text.*)
    *plimsoll_offline-*(.text .text.*)

    /*
     * The agent may share generic code with a library's object file, so these go by the function.
     * Rust puts each in a section of its own, whose name has the function's path in it.
     */
    *(.text.*plotters* .text.*maud* .text.*csv_core* .text.*3csv* .text.*tabwriter*)
    *(.text.*clap_complete* .text.*rcgen* .text.*rayon* .text.*crossbeam_* .text.*indicatif*)
    *(.text.*schemars*)

    /* An agent uses these to start, to read policy files, or to print a backtrace. */
    *(.text.*clap_builder* .text.*clap_lex* .text.*aya_obj* .text.*EbpfLoader*)
    *(.text.*serde_saphyr* .text.*granit_parser* .text.*annotate_snippets* .text.*encoding_rs*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle*)

    /* Kube uses these only for the credentials in a kubeconfig, which a pod does not have. */
    *(.text.*jsonpath_rust* .text.*4pest* .text.*regex_* .text.*aho_corasick*)
  }
}
INSERT AFTER .text;
