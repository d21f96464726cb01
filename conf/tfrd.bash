# Completion of tfrd for bash. Commands and options come from the program's own help, so they are never out of date.
_tfrd() {
    local program=$1 word=$2 before=$3 choices
    COMPREPLY=()
    if [ "$COMP_CWORD" = 1 ]; then
        choices="--help --version $("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p')"
    elif [[ $word == -* ]]; then
        choices="--help $("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u)"
    else
        case $before in
        --compress) choices="gzip zlib none" ;;
        --format) choices="csv tsv jsonl binary tfrecord" ;;
        --packing) choices="split whole" ;;
        --on-error) choices="raise skip" ;;
        --last-batch) choices="keep drop pad" ;;
        --shuffle | --cache) choices="true false" ;;
        *) return ;; # the names of files
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -o bashdefault -F _tfrd tfrd
