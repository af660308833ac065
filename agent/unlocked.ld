/*
 * Gathers the functions of the crates that a node agent never calls. Rust puts each function in a
 * section of its own, whose name has the function's path in it.
 */
SECTIONS {
  .unlocked_text : {
    *(.text.*plimsoll_offline* .text.*plimsoll_controller*)
    *(.text.*plotters* .text.*maud* .text.*csv_core* .text.*3csv* .text.*tabwriter*)
    *(.text.*clap_complete* .text.*rcgen* .text.*rayon* .text.*crossbeam_* .text.*indicatif*)
  }
}
INSERT AFTER .text;
