# The sample projects that were read, at these commits, and that may be run. With the model scripted, none
# looks for credentials, calls out, or needs a server or a program that has to be started or fetched.
#
# say:       the user's message, where "Hello." will not do
# values:    arguments and fields by name, where the made-up value will not do; or an agent's answer
# unused:    tools that are not to be called
# parallel:  its agents run at once, so only each one's own order is compared

adk-python:  # bb56aa56f79da843d50e0c01637f97e7f26435a2
  code_execution/code_execution:
  config/core_basic_config:
  config/core_callback_config:
  config/core_custom_agent_config:
  config/core_generate_content_config_config:
  context_management/cache_analysis:
  context_management/history_management: {unused: [check_prime]}  # Or its callback cuts off a call.
  context_management/memory:
  context_management/migrate_session_db:
  context_management/postgres_session_service:
  context_management/rewind_session:
  context_management/session_state_agent:
  context_management/static_instruction:
  core/abort: {values: {target: 1}}
  core/app:
  core/artifacts: {values: {media_type: image, artifact_names: [report.txt]}}
  core/callbacks: {values: {city: Paris}}
  core/empty_agent:
  core/hello_world:
  core/input_output_schema:
  core/logprobs:
  core/quickstart: {values: {city: New York}}
  core/runner_debug_example:
  environment_and_skills/local_environment: {values: {command: echo hello, path: note.txt}}
  environment_and_skills/local_environment_skill: {values: {command: echo hello, path: note.txt}}
  environment_and_skills/skills: {values: {skill_name: weather-skill, file_path: scripts/get_humidity.py}}
  environment_and_skills/skills_agent: {values: {skill_name: weather-skill, file_path: scripts/get_humidity.py}}
  hitl/human_in_loop:
  hitl/human_tool_confirmation:
  hitl/request_input_tool:
  hitl/tool_confirmation:
  hitl/tool_human_in_the_loop_config:
  integrations/google_search_agent:
  integrations/langchain_structured_tool_agent: {values: {x: 5, y: 3}}
  legacy_workflows/non_llm_sequential:
  legacy_workflows/simple_sequential_agent:
  legacy_workflows/workflow_agent_seq:
  live/live_bidi_streaming_multi_agent:
  live/live_bidi_streaming_parallel_tools_agent:
  live/live_bidi_streaming_single_agent:
  live/live_non_blocking_tool_agent:
  live/live_tool_callbacks_agent:
  mcp/mcp_progress_callback_agent:
  models/hello_world_anthropic:
  models/hello_world_apigeellm:
  models/hello_world_gemma:
  models/hello_world_gemma3_ollama:
  models/hello_world_litellm:
  models/hello_world_litellm_add_function_to_prompt:
  models/hello_world_ollama:
  models/interactions_api:
  models/litellm_inline_tool_call: {values: {timezone_str: Europe/London}}
  models/litellm_streaming:
  models/litellm_structured_output:
  models/litellm_with_fallback_models:
  models/manual_ollama_test:
  multi_agent/hello_world_ma:
  multi_agent/multi_agent_basic_config:
  multi_agent/multi_agent_llm_config:
  multi_agent/multi_agent_loop_config:
  multi_agent/multi_agent_seq_config:
  multi_agent/single_turn_sub_agent:
  multi_agent/sub_agents:
  multi_agent/sub_agents_config:
  multi_agent/task_sub_agent:
  multi_agent/three_layer_transfer:
  multimodal/multimodal:
  multimodal/multimodal_tool_results:
  patterns/context_offloading_with_artifact: {values: {query: EMEA, artifact_names: [EMEA_sales_report_q3_2025.txt]}}
  patterns/fields_planner:
  patterns/json_passing_agent:
  patterns/workflow_triage: {parallel: true, values: {execution_agents: [math_agent]}}
  plugin/plugin_debug_logging: {values: {expression: 1 + 2}}
  plugin/plugin_reflect_tool_retry/basic: {values: {query: 9}}
  plugin/plugin_reflect_tool_retry/hallucinating_func_name:
  tools/function_tools:
  tools/hello_world_stream_fc_args:
  tools/long_running_functions:
  tools/parallel_functions:
  tools/pydantic_argument:
  tools/tool_agent_tool_config:
  tools/tool_builtin_config:
  tools/tool_functions_config:
  workflows/agent_in_workflow: {values: {name: Jane Doe}}
  workflows/auth_api_key:
  workflows/dynamic_fan_out_fan_in: {say: "tea, rain", parallel: true}
  workflows/dynamic_nodes:
  workflows/fan_out_fan_in:
  workflows/loop:
  workflows/loop_config:
  workflows/loop_self: {say: "3"}
  workflows/message:
  workflows/multi_triggers:
  workflows/nested_workflow: {say: "1984", parallel: true}
  workflows/node_as_tool:
  workflows/node_output:
  workflows/parallel_worker:
  workflows/request_input:
  workflows/request_input_advanced:
  workflows/request_input_rerun:
  workflows/retry:
  workflows/route:
  workflows/sequence:
  workflows/state:
  workflows/use_as_output:

adk-samples:  # e66ef0cdf5ba92521af792f2d1cd3474e57373c1
  agent-skills-tutorial/app: {values: {skill_name: seo-checklist}}
  camel/camel: {values: {PLLM: "```python\nprint(search_document())\n```"}}
  fun-facts/fun_facts:
  llm-auditor/llm_auditor:
  podcast_transcript_agent/podcast_transcript_agent:
  realtime-conversational-agent/server/example_agent:
  story_teller/story_teller_agent: {parallel: true}
  workflows-HITL_concierge:
  workflows-sequential:
