# shellcheck shell=bash
# Bash completion for qcheck. It asks the program for its commands, options, faults and causes.

_qcheck_choices() {
    local program=$1 command=$2 option=$3 word=$4
    case $option in
    --stage) echo source fused observed quantized lowered ;;
    --backend) echo exact onednn ;;
    --keep) echo all ;;
    --qconfig) "$program" run --help | sed -n 's/^ *--qconfig=[^ ]* *\(.*\), or .*/\1/p' | tr -d , ;;
    --inject) "$program" run --inject list | sed '1d; s/ .*//' ;;
    *)
        if [[ $word == -* ]]; then
            "$program" "$command" --help | sed -n 's/^  \(-., \)\{0,1\}\(--[a-z0-9-]*\).*/\2/p'
        elif [[ $command == explain ]]; then
            "$program" explain | sed -n 's/^\([a-z-]*\)  .*/\1/p'
        fi
        ;;
    esac
}

_qcheck() {
    local program=${1/#\~/$HOME} word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]} choices
    # Bash splits --option=value into three words.
    if [[ $word == = ]]; then
        word=
    elif [[ $option == = ]]; then
        option=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    if ((COMP_CWORD == 1)); then
        choices="--help --version $("$program" --help | sed -n '/^Example:/q; s/^  \([a-z][a-z-]*\) .*/\1/p')"
    else
        choices=$(_qcheck_choices "$program" "${COMP_WORDS[1]}" "$option" "$word" 2>/dev/null)
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _qcheck qcheck
