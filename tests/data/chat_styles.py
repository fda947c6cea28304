"""Small chat templates, each with the habits of a well-known family."""

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

CHATML = """{% for m in messages %}
{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>' }}
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
TAGGED = CHATML.replace("{{ '<|im_start|>' + m", "{% generation %}{{ '<|im_start|>' + m").replace(
    "{% endfor", "{% endgeneration %}{% endfor"
)
LLAMA = """{{ bos_token }}{{ strftime_now('%d %b %Y') }}{% for m in messages %}
{{ '<|start_header_id|>' ~ m.role ~ '<|end_header_id|>\n\n' ~ m.content | trim }}<|eot_id|>
{%- endfor %}
{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }}"""
MISTRAL = """{{ bos_token }}{% for m in messages %}
{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('Roles must alternate') }}
{% elif m.role == 'user' %}{{ '[INST] ' + m.content + ' [/INST]' }}
{%- else %}{{ ' ' + m.content + eos_token }}{% endif %}{% endfor %}"""
GEMMA = """{% for m in messages %}{% set role = 'model' if m.role == 'assistant' else m.role %}
{% if m.role not in ['user', 'assistant'] %}{{ raise_exception('No such role') }}{% endif %}
<start_of_turn>{{ role }}
{{ m.content.strip() }}<end_of_turn>
{% endfor %}{% if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"""
THINKING = """{% for m in messages %}<|im_start|>{{ m.role }}
{% set parts = m.content.split('</think>') if m.role == 'assistant' else [m.content] %}
{% if m.role == 'assistant' and loop.last %}
<think>{{ parts[0].replace('<think>', '') if parts[1:] }}</think>{% endif %}
{{ parts[-1] }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""

# It has a place for every field, and writes a turn the same wherever it stands.
EVERY_FIELD = """{% if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}{{ ' ' + m.name if m.role != 'assistant' and m.name }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{ m.content }}{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
<|im_end|>
{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""  # noqa: E501
# It drops the reasoning of all but the last answer.
QWEN3 = EVERY_FIELD.replace("if m.reasoning_content", "if m.reasoning_content and loop.last")
# It shows the system prompt and the tools only before the last question, and insists on ids.
MISTRAL_TOOLS = """{{ bos_token }}{% for m in messages %}
{% if m.role == 'user' %}
{% set last = 'user' not in messages[loop.index:] | map(attribute='role') | list %}
{{ '[TOOLS]' + tools | tojson + '[/TOOLS]' if tools and last else '' }}[INST]
{{- messages[0].content + ' ' if last and messages[-1].role != 'assistant'
    and messages[0].role == 'system' else '' }}{{ m.content }}[/INST]
{%- elif m.role == 'assistant' %}{{ m.content }}{% for call in m.tool_calls %}
{% if call.id | length != 9 %}{{ raise_exception('An id has nine characters') }}{% endif %}
[CALL]{{ call.function | tojson }}{{ call.id }}{% endfor %}{{ eos_token }}
{%- elif m.role == 'tool' %}[RESULT]{{ m.content + m.tool_call_id }}[/RESULT]{% endif %}
{% endfor %}"""
# It cuts all reasoning and opens it in the prompt, and takes a call's arguments only as text.
DEEPSEEK = """{{ bos_token }}{% for m in messages %}
{% if m.role == 'assistant' %}<|Assistant|>{{ m.content.split('</think>')[-1] }}
{%- for call in m.tool_calls %}
{{ '<|call|>' + call.function.name + call.function.arguments }}{% endfor %}{{ eos_token }}
{%- else %}<|{{ m.role }}|>{{ m.content }}{% endif %}
{% endfor %}{{ '<|Assistant|><think>\n' if add_generation_prompt }}"""
